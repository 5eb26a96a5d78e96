"""Writing a report in the form that its file name asks for."""

from pathlib import Path

from pfa_onnx.errors import BadInput
from pfa_onnx.files import atomic_write, check_writable
from pfa_onnx.options import FilePath
from pfa_onnx.report.json_form import to_json
from pfa_onnx.report.page import to_html
from pfa_onnx.report.value import Report

FORMS = {".json": to_json, ".html": to_html, ".htm": to_html}


def write_report(report: Report, path: FilePath) -> None:
    """Write a .json or .html file, atomically."""
    text = FORMS[_suffix(path)](report)
    with atomic_write(path) as scratch:
        scratch.write_bytes(text.encode())


def check_report_path(path: FilePath) -> None:
    """Refuse, before the long work, a path that `write_report` would refuse after it."""
    _suffix(path)
    check_writable(path)


def is_page(path: FilePath) -> bool:
    """Whether this report shows correlations and layer times, which take extra work to measure."""
    return FORMS[_suffix(path)] is to_html


def _suffix(path: FilePath) -> str:
    if (suffix := Path(path).suffix.lower()) not in FORMS:
        raise BadInput(f"The report {path} is neither JSON nor HTML. End its name with .json or .html.")
    return suffix
