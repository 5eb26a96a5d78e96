"""Operators that work on the positions of a feature map."""

import numpy as np
from onnx import NodeProto

from pfa_onnx.channels.flow import Flow, has_input
from pfa_onnx.channels.labels import lying_along, varying
from pfa_onnx.channels.rules.registry import register
from pfa_onnx.graph import attribute


@register("AveragePool", "MaxPool", "LpPool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def pool(flow: Flow, node: NodeProto) -> None:
    labels = flow.labels[node.input[0]]
    if any(node.output[1:]):
        flow.pin(node, labels, "also returns indices, which count them")
    else:
        flow.give(node, flow.tie(node, labels, range(2, labels.ndim), "pools across them"))


@register("GridSample", "RoiAlign")
def sample(flow: Flow, node: NodeProto) -> None:
    if (channels := flow.channels(node, 1)) is not None:
        flow.give(node, lying_along(channels, 1, flow.rank(node.output[0])))


@register("Resize", "Upsample")
def resize(flow: Flow, node: NodeProto) -> None:
    labels = flow.labels[node.input[0]]
    before, after = (flow.graph.tensors[name] for name in (node.input[0], node.output[0]))
    axes = [axis % labels.ndim for axis in attribute(node, "axes", range(labels.ndim))]
    resized = [a for a in varying(labels) if (before.shape[a], before.other[a]) != (after.shape[a], after.other[a])]
    crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    if crops or attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch":
        resized = axes
    flow.give(node, flow.tie(node, labels, resized, "interpolates across them"))
    if has_input(node, 3):
        flow.on_cut(node.output[0], lambda cut: cut.resize(node, 3, axes))


@register("DepthToSpace")
def depth_to_space(flow: Flow, node: NodeProto) -> None:
    if (channels := flow.channels(node, 1)) is None:
        return
    block = attribute(node, "blocksize") ** 2
    if attribute(node, "mode", "DCR") == "DCR":
        channels = channels.reshape(block, -1).T.ravel()
    blocks = flow.tie_runs(node, channels, len(channels) // block, f"makes one channel of every {block} of them")
    if blocks is not None:
        flow.give(node, lying_along(blocks, 1, 4))


@register("SpaceToDepth")
def space_to_depth(flow: Flow, node: NodeProto) -> None:
    if (channels := flow.channels(node, 1)) is not None:
        block = attribute(node, "blocksize") ** 2
        spread = np.tile(channels, block) if attribute(node, "mode", "DCR") == "DCR" else channels.repeat(block)
        flow.give(node, lying_along(spread, 1, 4))
