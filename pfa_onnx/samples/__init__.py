"""Read the user's samples, or make some up, and serve them as the model's feeds."""

from pfa_onnx.samples.inputs import Input

__all__ = ["Input"]
