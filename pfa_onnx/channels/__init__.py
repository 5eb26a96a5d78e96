"""Which channels must go together, and the cut that removes them."""

from pfa_onnx.channels.channels import Channels, find_channels
from pfa_onnx.channels.groups import Group

__all__ = ["Channels", "Group", "find_channels"]
