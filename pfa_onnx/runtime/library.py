"""Import onnxruntime, or say how to mend it. Its builds share one folder, so each can damage another."""

import os
from importlib.metadata import distributions
from typing import Any

from pfa_onnx.errors import PfaError
from pfa_onnx.installing import pip

BUILDS = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino", "onnxruntime-qnn")


class BrokenInstall(PfaError, ImportError):
    """onnxruntime cannot be used."""


def how_to_reinstall(wanted: str | None = None) -> str:
    """Installing alone mends nothing, as the installer's records still list the files that are gone."""
    installed = [build for build in BUILDS if any(distributions(name=build))]
    removal = [pip("uninstall", *installed)] if installed else []
    return "\n  ".join(["Run:", *removal, pip("install", wanted or [BUILDS[0], *installed][-1])])


def _imported() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, at import
    try:
        import onnxruntime
        from onnxruntime import InferenceSession  # noqa: F401  # a folder that an uninstall emptied still imports
    except Exception as error:  # a mixture of two builds can fail in any way
        cause = " ".join(str(error).split())[:200]
        raise BrokenInstall(
            f"onnxruntime is missing or broken: {cause}\n"
            f"That happens when one of its builds is installed over another, or removed. {how_to_reinstall()}"
        ) from error
    return onnxruntime


ort = _imported()
