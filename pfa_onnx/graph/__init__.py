"""Read, index and patch an ONNX model: constants, traced shapes, costs, saving."""

from pfa_onnx.graph.charges import Charge, charges
from pfa_onnx.graph.edit import Edit
from pfa_onnx.graph.layers import (
    Layer,
    Weights,
    cut_layer,
    find_layers,
    fragments,
    read_weights,
    remove_branch,
    write_factors,
    write_weights,
)
from pfa_onnx.graph.loading import load
from pfa_onnx.graph.macs import uncounted
from pfa_onnx.graph.model import Model, expose, in_memory
from pfa_onnx.graph.nodes import attribute, operand
from pfa_onnx.graph.running import Feed
from pfa_onnx.graph.saving import check_destination, save
from pfa_onnx.graph.signatures import MICROSOFT, is_known, operator_of, unknown_part
from pfa_onnx.graph.tracing import trace
from pfa_onnx.graph.view import Fragment, Graph, Traced

__all__ = [
    "MICROSOFT",
    "Charge",
    "Edit",
    "Feed",
    "Fragment",
    "Graph",
    "Layer",
    "Model",
    "Traced",
    "Weights",
    "attribute",
    "charges",
    "check_destination",
    "cut_layer",
    "expose",
    "find_layers",
    "fragments",
    "in_memory",
    "is_known",
    "load",
    "operand",
    "operator_of",
    "read_weights",
    "remove_branch",
    "save",
    "trace",
    "uncounted",
    "unknown_part",
    "write_factors",
    "write_weights",
]
