"""The covariance of what a layer reads.

Only one window of its patch is modelled: a column of a 2-D kernel, or one position of a flattened map. The patch is
that window at several shifts, which are treated as further outputs. For a 3×3 kernel this costs a 27th of the whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from pfa_onnx import pfa
from pfa_onnx.channels import Group
from pfa_onnx.graph import Layer, Weights
from pfa_onnx.shelf import Shelf, Shelved

WIDEST_PLAIN_FLATTEN = 2048


@dataclass(frozen=True)
class Block:
    """Some outputs of a layer, and the inputs that they read. A grouped Conv has one for each group."""

    outputs: slice
    columns: np.ndarray  # [shifts, window], of the flattened weight
    offset: int  # from those to the columns of a patch
    channels: np.ndarray  # [window]: the input channel at the first shift

    def matrix(self, weights: Weights) -> np.ndarray:
        """[outputs × shifts, window]."""
        rows = weights.weight[self.outputs]
        return rows.reshape(len(rows), -1).take(self.columns.ravel(), axis=1).reshape(-1, self.columns.shape[1])

    def scaled(self, weights: Weights, scale: np.ndarray) -> np.ndarray:
        """The matrix, with a scale for each of the layer's filters."""
        return self.matrix(weights) * scale[self.outputs].repeat(len(self.columns))[:, None]

    def windows(self, patches: np.ndarray) -> np.ndarray:
        """[rows × shifts, window]."""
        if self.columns.shape == (1, patches.shape[1]):
            return patches
        return patches.take(self.offset + self.columns.ravel(), axis=1).reshape(-1, self.columns.shape[1])


def kernel_blocks(layer: Layer) -> list[Block]:
    """With the kernel's first axis as the window."""
    channels, outputs = layer.in_channels // layer.groups, layer.out_channels // layer.groups
    by_tap = np.arange(layer.patch_width // layer.groups).reshape(prod(layer.kernel[:1]), -1, channels)
    columns = by_tap.swapaxes(0, 1).reshape(prod(layer.kernel[1:]), -1)
    return [
        Block(slice(g * outputs, (g + 1) * outputs), columns, g * columns.size, g * channels + columns[0] % channels)
        for g in range(layer.groups)
    ]


def flattened_map(layer: Layer, read: Sequence[Group]) -> list[Block] | None:
    """A wide dense layer's inputs by position, if they are feature maps laid end to end."""
    spans = [group.reads[layer.name] for group in read if not group.heads]
    if layer.kernel or layer.in_channels <= WIDEST_PLAIN_FLATTEN or len({span.shape[1] for span in spans}) != 1:
        return None
    columns = np.concatenate(spans).T
    if columns.size != layer.in_channels or len(columns) == 1:
        return None
    return [Block(slice(None), columns, 0, columns[0])]


@dataclass(frozen=True)
class Inputs:
    blocks: list[Block]
    covariances: list[Shelved]  # about zero, for a layer that can have no bias
    means: list[np.ndarray]
    rows: int
    output_variance: np.ndarray  # per filter, as far as the windows tell
    worth: np.ndarray  # per filter: what its squared error counts for. With the variances, these add up to 1


def summarize(
    layer: Layer,
    weights: Weights,
    blocks: list[Block],
    moments: list[pfa.Moments],
    shelf: Shelf,
    own: np.ndarray | None,
) -> Inputs:
    """With `own`, each filter is a quantity of its own, and that share of its variance counts."""
    covariances, variances = [], []
    for block, each in zip(blocks, moments):
        covariance, matrix = each.covariance(centred=layer.has_bias), block.matrix(weights)
        variances.append(np.einsum("ij,ij->i", matrix @ covariance, matrix).reshape(-1, len(block.columns)).sum(axis=1))
        covariances.append(shelf.put(covariance))
    means = [each.mean.astype(np.float32) for each in moments]
    variance = np.concatenate(variances).clip(min=0)
    worth = np.ones_like(variance) if own is None else (variance > 0) / np.maximum(variance * own, 1e-30)
    worth = (worth / (worth @ variance or 1)).astype(np.float32)
    return Inputs(blocks, covariances, means, moments[0].rows, variance, worth)
