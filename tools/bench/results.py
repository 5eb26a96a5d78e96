"""Every measurement ever made on this machine, one JSON object to a line."""

import json
import re
import shutil
import subprocess
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from bench.places import BENCHMARK, REPO

FILE = BENCHMARK / "results.jsonl"
PRODUCT = "pfa-onnx"
Result = dict[str, Any]


class Run(NamedTuple):
    """What was asked of which tool."""

    case: str
    options: str
    data: bool = True
    tool: str = PRODUCT

    def fresh_folder(self) -> Path:
        """Where the run leaves its model and report, to be looked at afterwards."""
        name = f"{self.tool} {self.case} {self.options} {'' if self.data else 'no data'}"
        folder = BENCHMARK / "runs" / re.sub(r"[^\w.]+", "-", name).strip("-")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder


def record(run: Run, figures: Result) -> None:
    commit = subprocess.getoutput(f"git -C '{REPO}' describe --always --dirty")
    line = run._asdict() | figures | {"commit": commit, "date": datetime.now().isoformat(timespec="seconds")}
    with FILE.open("a") as file:
        print(json.dumps(line), file=file)


def latest() -> dict[Run, Result]:
    stored = map(json.loads, FILE.read_text().splitlines()) if FILE.exists() else []
    return {Run(*(result[field] for field in Run._fields)): result for result in stored}
