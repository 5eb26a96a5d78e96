"""Models and data sets made up to test one claim each."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from bench import images
from bench.dataset import Dataset, take
from bench.inference import open_session
from bench.places import REPO

STREAM, HIDDEN, BLOCKS = 2048, 4096, 45


def cifar10_frames() -> Dataset:
    """As if filmed: eight scenes, 128 frames of each, that differ by a pixel of shake and some sensor noise."""
    rng, dataset = np.random.default_rng(0), images.cifar10()
    scenes = dataset.calibration["image"][:8].repeat(128, axis=0)
    frames = np.array([np.roll(scene, rng.integers(0, 2, 2), (1, 2)) for scene in scenes])
    return dataset._replace(calibration={"image": frames + 0.02 * rng.standard_normal(frames.shape, np.float32)})


def cifar10_tenfold() -> Dataset:
    return _tenfold(images.cifar10())


def demo_five() -> Dataset:
    """The samples that the original puts in classes 0 to 4."""
    return _demo_with(_demo_answers() < 5)


def demo_nine() -> Dataset:
    return _demo_with(_demo_answers() != 8)


def demo_16() -> Dataset:
    return _demo_with(slice(16))


def demo_64() -> Dataset:
    (_, labels), _ = images.fashion_mnist()
    return _demo_with(slice(64))._replace(calibration_labels=labels[:64])


def _demo_answers() -> np.ndarray:
    return open_session(REPO / "models" / "demo.onnx").run(None, images.demo().calibration)[0].argmax(1)


def _demo_with(rows: slice | np.ndarray) -> Dataset:
    whole = images.demo()
    return whole._replace(calibration=take(whole.calibration, rows))


def demo_tenfold() -> Dataset:
    return _tenfold(images.demo())


def imagenet_tenfold() -> Dataset:
    return _tenfold(images.imagenet())


def noise() -> Dataset:
    rng = np.random.default_rng(0)
    return Dataset(*({"x": rng.standard_normal((count, STREAM), np.float32)} for count in (256, 64)))


def append_softmax(source: Path, target: Path) -> None:
    model = onnx.load(source)
    output = model.graph.output[0]
    model.graph.node.append(helper.make_node("Softmax", [output.name], ["probabilities"], axis=1))
    output.name = "probabilities"
    onnx.save(model, target)


def write_large_mlp(target: Path) -> None:
    """A residual MLP of 3 GB, with random weights written straight to its external data."""
    rng, nodes, weights = np.random.default_rng(0), [], []
    with target.with_name(f"{target.name}.data").open("wb") as data:

        def weight(name: str, rows: int, columns: int, gain: float) -> str:
            values = rng.standard_normal((rows, columns), np.float32) * np.float32(gain / rows**0.5)
            tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=values.shape)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {
                "location": Path(data.name).name,
                "offset": data.tell(),
                "length": values.nbytes,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
            data.write(values)
            weights.append(tensor)
            return name

        stream = "x"
        for block in range(BLOCKS):
            up, active, down, total = (f"{part}{block}" for part in ("up", "active", "down", "stream"))
            nodes += [
                helper.make_node("MatMul", [stream, weight(f"{up}.weight", STREAM, HIDDEN, 1)], [up]),
                helper.make_node("Relu", [up], [active]),
                helper.make_node("MatMul", [active, weight(f"{down}.weight", HIDDEN, STREAM, 0.2)], [down]),
                helper.make_node("Add", [stream, down], [total]),
            ]
            stream = total
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", STREAM])] for name in ("x", stream))
    graph = helper.make_graph(nodes, "large_mlp", *ends, weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), target)


def _tenfold(dataset: Dataset) -> Dataset:
    """Each picture at ten sideways shifts."""
    pictures = dataset.calibration["image"]
    shifted = np.empty((10, *pictures.shape), np.float32)
    for shift in range(10):
        shifted[shift] = np.roll(pictures, shift - 5, axis=-1)
    return dataset._replace(calibration={"image": shifted.reshape(-1, *pictures.shape[1:])})
