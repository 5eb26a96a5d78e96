"""One report value, shown on a terminal, as JSON or as a page."""

from pfa_onnx.report.json_form import read_recipe, to_json
from pfa_onnx.report.saving import check_report_path, is_page, write_report
from pfa_onnx.report.terminal import summary, summary_of_sizes
from pfa_onnx.report.value import DropReport, EnergyStep, Latency, LayerReport, Report, SizePoint
from pfa_onnx.report.wording import alert

__all__ = [
    "DropReport",
    "EnergyStep",
    "Latency",
    "LayerReport",
    "Report",
    "SizePoint",
    "alert",
    "check_report_path",
    "is_page",
    "read_recipe",
    "summary",
    "summary_of_sizes",
    "to_json",
    "write_report",
]
