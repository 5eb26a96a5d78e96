"""Where a layer's responses are tapped, and what is kept of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import ceil, prod

import numpy as np
import onnx_graphsurgeon as gs

from pfa_onnx import pfa
from pfa_onnx.graph import Graph, Layer, Model
from pfa_onnx.shelf import Shelf, Shelved
from pfa_onnx.subject import Subject

ROWS_PER_FILTER = 2  # with fewer, a spectrum shows redundancy that is not there
WIDEST_RESPONSE = 16384
WIDEST_UNCUT_RESPONSE = 2048  # of a layer that cannot be cut, whose spectrum is only there to be looked at
SUMS = ("Add", "Sub", "Sum")
ACTIVATIONS = {
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Gelu", "Mish", "Swish", "HardSwish", "Softplus", "Clip"),
    *("Sigmoid", "HardSigmoid", "Tanh", "Softsign", "Erf", "Erfc", "Pow", "Mul", "Div", "Neg", "Max", "Min", *SUMS),
    *("Identity", "Dropout", "Cast", "QuantizeLinear", "DequantizeLinear", "QuickGelu", "FastGelu", "BiasGelu"),
}


@dataclass(frozen=True)
class Tap:
    layer: Layer
    tensor: str
    regions: tuple[int, ...] = ()  # the size of the regions that a map is max-pooled over; () if it is not pooled
    whole_map: bool = False

    @property
    def output(self) -> str:
        return f"{self.tensor}::response" if self.regions else self.tensor


@dataclass(frozen=True)
class Responses:
    spectra: list[Callable[[], np.ndarray]]  # one for each scaling of the samples
    correlation: Shelved
    dead: np.ndarray
    enough: bool  # rows for a recipe
    note: str | None

    def count(self, energy: float | None = None) -> int:
        """PFA-En's count, or PFA-KL's without `energy`: the widest over the scalings."""
        count = pfa.kl_count if energy is None else partial(pfa.energy_count, energy=energy)
        return max(count(spectrum()) for spectrum in self.spectra)

    def joined(self, other: Responses) -> Responses:
        return replace(self, spectra=self.spectra + other.spectra, dead=self.dead & other.dead)


def find_tap(subject: Subject, layer: Layer, samples: int) -> Tap | None:
    groups = subject.groups_written[layer.name]
    widest = WIDEST_RESPONSE if groups else WIDEST_UNCUT_RESPONSE
    if layer.output is None or layer.out_channels > widest or any(group.heads for group in groups):
        return None
    shape = subject.graph.tensors[layer.output].shape
    if not layer.kernel or prod(shape[2:]) <= 1:
        return Tap(layer, _after_activation(subject.graph, layer.output))
    sides, maps = shape[2:], samples * shape[0] / subject.traced_samples
    for pieces in range(1, max(sides) + 1):
        regions = tuple(ceil(side / pieces) for side in sides)
        if maps * prod(ceil(side / region) for side, region in zip(sides, regions)) >= ROWS_PER_FILTER * shape[1]:
            break
    return Tap(layer, layer.output, regions, whole_map=pieces == 1)


def _after_activation(graph: Graph, output: str) -> str:
    """Before its activation, a response's rank cannot exceed the fan-in, and every widening layer looks redundant."""
    shape, reached = graph.tensors[output].shape, [output]
    for tensor in reached:
        for node in graph.consumers.get(tensor, []):
            result = node.output[0]
            joins = node.op_type in SUMS and not all(name in reached or graph.is_constant(name) for name in node.input)
            if node.op_type in ACTIVATIONS and not joins and graph.tensors[result].shape == shape:
                reached += [result] * (result not in reached)
    floats = [name for name in reached if graph.tensors[name].dtype.kind == "f"]
    last = (name for name in reversed(floats) if all(n.output[0] not in floats for n in graph.consumers.get(name, [])))
    return next(last)


def pooled(part: Model, taps: Sequence[Tap], also: Sequence[str]) -> Model:
    """`part` with the taps' maps pooled inside it, so that few numbers leave the runtime. It still gives `also`."""
    graph = gs.import_onnx(part.proto)
    maps = {tensor.name: tensor for tensor in graph.outputs}
    graph.outputs = [tensor for tensor in graph.outputs if tensor.name in also]
    for tap in taps:
        if not tap.regions:
            continue
        # The padding lets a smaller map through, and takes in the last, partial regions.
        window = {"kernel_shape": list(tap.regions), "strides": list(tap.regions)}
        window["pads"] = [0] * len(tap.regions) + [region - 1 for region in tap.regions]
        operator, attributes = ("GlobalMaxPool", {}) if tap.whole_map else ("MaxPool", window)
        result = gs.Variable(tap.output, maps[tap.tensor].dtype)
        graph.nodes.append(gs.Node(operator, attrs=attributes, inputs=[maps[tap.tensor]], outputs=[result]))
        graph.outputs.append(result)
    return Model(gs.export_onnx(graph, do_type_check=False, ir_version=part.proto.ir_version), part.folder)


def summarize(tap: Tap, moments: pfa.Moments, shelf: Shelf) -> Responses:
    covariance, width = moments.covariance(), tap.layer.out_channels
    enough, note = moments.rows >= ROWS_PER_FILTER * width, None
    if not enough:
        note = f"{moments.rows} responses are too few to judge {width} filters by their spectrum; give more samples"
        covariance = pfa.shrunk(covariance, moments.rows)
    elif tap.regions and not tap.whole_map:
        note = f"rows made up from regions of {'x'.join(map(str, tap.regions))}, as there are few samples for its width"
    correlation = shelf.put(pfa.correlation(covariance.astype(np.float32)))
    deviations = np.sqrt(covariance.diagonal().clip(min=0))
    known = pfa.spectrum(covariance) if enough else None

    @cache
    def spectrum() -> np.ndarray:
        """From too few rows it is seldom asked for, and those are the widest layers."""
        return pfa.spectrum(correlation() * deviations * deviations[:, None]) if known is None else known

    return Responses([spectrum], correlation, pfa.dead_filters(covariance), enough, note)
