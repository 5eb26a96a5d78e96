"""Layers: every operator with a constant weight, seen as one affine map whatever the exporter made of it."""

from pfa_onnx.graph.layers.find import find_layers
from pfa_onnx.graph.layers.layer import Layer, Weights
from pfa_onnx.graph.layers.read import fragments, read_weights
from pfa_onnx.graph.layers.restructure import remove_branch, write_factors
from pfa_onnx.graph.layers.write import cut_layer, write_weights

__all__ = [
    "Layer",
    "Weights",
    "cut_layer",
    "find_layers",
    "fragments",
    "read_weights",
    "remove_branch",
    "write_factors",
    "write_weights",
]
