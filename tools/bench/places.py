"""Where the benchmark reads and writes."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

REPO = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pfa-onnx"
BENCHMARK = CACHE / "benchmark"


def shared(relative: str) -> Path:
    """A file of the data folder, which is not in the repository because several sets are for research use alone."""
    path = Path(os.environ.get("PFA_SHARED") or REPO.parent / "shared").resolve() / relative
    if not path.exists():
        raise SystemExit(f"{path} is missing. Set PFA_SHARED to the folder that holds data/ and zoo/.")
    return path


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a stand-in for a file or folder, moved into place on success: whatever is in the cache is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(mkdtemp(dir=path.parent, prefix=".staging-"))
    try:
        yield scratch / path.name
        # The file named comes last, so that its external data is never missing.
        for made in sorted(scratch.iterdir(), key=lambda made: made.name == path.name):
            made.replace(path.parent / made.name)
    finally:
        shutil.rmtree(scratch)
