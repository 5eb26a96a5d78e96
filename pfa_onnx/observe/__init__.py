"""One pass over the samples: each layer's responses, and the inputs that it reads."""

from pfa_onnx.observe.inputs import Block, Inputs, by_channel, kernel_blocks
from pfa_onnx.observe.observation import Observation, observe
from pfa_onnx.observe.responses import Responses
from pfa_onnx.observe.rows import evenly_loud, fitting_rows

__all__ = [
    "Block",
    "Inputs",
    "Observation",
    "Responses",
    "by_channel",
    "evenly_loud",
    "fitting_rows",
    "kernel_blocks",
    "observe",
]
