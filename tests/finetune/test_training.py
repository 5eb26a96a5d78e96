"""Fine-tuning a damaged model: what it gains, and what it keeps when things go wrong."""

from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest
from scipy.special import log_softmax

from pfa_onnx import finetune
from pfa_onnx.graph import Edit, Graph, cut_layer, find_layers
from pfa_onnx.progress import Progress
from pfa_onnx.quality import Head, verify
from pfa_onnx.samples import read_samples
from tests.support import RUNTIME, parse, random_feed, run, traced

torch = pytest.importorskip("torch")

CNN = """g (float[N, 3, 8, 8] x) => (float[N, 4] y) {
    stem = Conv<pads=[1, 1, 1, 1]>(x, w0)  a = Relu(stem)
    first = Conv<pads=[1, 1, 1, 1]>(a, w1, b1)  b = Relu(first)
    second = Conv(b, w2)  c = Add(second, a)
    d = MaxPool<kernel_shape=[4, 4], strides=[4, 4]>(c)  e = Flatten(d)
    y = Gemm<transB=1>(e, w3) }"""
CNN_WEIGHTS = {"w0": (4, 3, 3, 3), "w1": (8, 4, 3, 3), "b1": (8,), "w2": (4, 8, 1, 1), "w3": (4, 16)}
MLP = "g (float[{0}, 6] x) => (float[{0}, 6] y) {{ first = MatMul(x, w1) b = Tanh(first) second = MatMul(b, w2) {1} }}"
MLP_WEIGHTS = {"w1": (6, 8), "w2": (8, 6), "w3": (6, 6)}


@dataclass(frozen=True)
class Pair:
    original: Graph
    cut: Graph

    def train(self, steps=60, *, kind="classes", seed=0, progress=None, labels=None, heads=None):
        samples = read_samples(self.feed(192, 0)["x"], self.original.model.inputs, {}, labels=labels)
        heads = heads or [Head("y", "y", kind, 1)]
        sets = samples[32:], samples[:32]
        return finetune.train(self.original, self.cut, heads, *sets, steps, RUNTIME, progress or Progress(), seed)

    def feed(self, count, seed):
        shape = (count, *self.original.tensors["x"].shape[1:])
        return {"x": np.random.default_rng(seed).standard_normal(shape).astype(self.original.tensors["x"].dtype)}

    def error(self, model):
        """On samples that training never saw."""
        feeds = [random_feed(model, 32, seed) for seed in range(1, 5)]
        return np.mean([(run(model, feed)["y"] - run(self.original.model, feed)["y"]) ** 2 for feed in feeds])

    def gain(self, tuned):
        return self.error(self.cut.model) / self.error(tuned.model)


def halved(text=CNN, weights=CNN_WEIGHTS, **settings):
    """A model, and its copy without half of the filters of 'first'."""
    original = traced(parse(text, weights, **settings))
    edit, layers = Edit(original), {layer.name: layer for layer in find_layers(original)}
    cut_layer(edit, layers["first"], None, np.arange(4))
    cut_layer(edit, layers["second"], np.arange(4), None)
    return Pair(original, traced(edit.finish()))


def mlp(ending="y = Identity(second)", batch="N"):
    return halved(MLP.format(batch, ending), MLP_WEIGHTS)


def stored(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.proto.graph.initializer}


def test_training_changes_only_the_weights_from_the_cut_onwards():
    pair = halved()
    tuned = pair.train()

    assert pair.gain(tuned) > 2
    assert (tuned.steps, tuned.best_step, tuned.interrupted, tuned.frozen) == (60, 60, False, ["stem"])
    verify(pair.original.model, tuned.model, pair.original.probing_feeds, RUNTIME)
    assert tuned.model.proto.graph.node == pair.cut.model.proto.graph.node
    assert tuned.model.size == pair.cut.model.size
    before, after = stored(pair.cut.model), stored(tuned.model)
    assert [name for name in before if np.array_equal(before[name], after[name])] == ["w0"]


def test_the_seed_alone_decides_the_bytes():
    pair = halved()
    first, again, other = (pair.train(10, seed=seed).model.proto.SerializeToString() for seed in (0, 0, 1))
    assert first == again != other


def test_filters_of_any_scale_train_alike():
    """Folding BatchNorm scales a filter and leaves the function as it is."""
    weights = stored(parse(CNN, CNN_WEIGHTS))
    scale = np.float32([30, 1 / 30] * 4)
    weights |= {"w1": weights["w1"] * scale[:, None, None, None], "b1": weights["b1"] * scale}
    pair = halved(weights=weights | {"w2": weights["w2"] / scale[:, None, None]})
    assert pair.gain(pair.train()) > 2


def test_a_fixed_batch_size_trains():
    pair = mlp(batch=5)
    assert pair.gain(pair.train(40, kind="values")) > 1.2


def test_half_precision_is_written_back_as_half_precision():
    weights = {name: value.astype(np.float16) for name, value in stored(mlp().original.model).items()}
    pair = halved(MLP.format("N", "y = MatMul(second, w3)").replace("float[", "float16["), weights)
    tuned = pair.train(kind="values")
    assert pair.gain(tuned) > 1.2
    assert {value.dtype for value in stored(tuned.model).values()} == {np.dtype(np.float16)}


def test_a_detector_trains():
    text = CNN.replace("float[N, 4] y", "float[N, 4, 8, 8] y").replace("y = Gemm<transB=1>(e, w3)", "y = Identity(c)")
    pair = halved(text)
    assert pair.gain(pair.train(heads=[Head("y", "y", "detections", 1, role="sigmoid")])) > 1.5


def test_labels_pull_the_answers_towards_them():
    pair = halved()
    models = [pair.train(labels=labels).model for labels in (None, np.full(192, 2))]
    without, with_labels = (log_softmax(run(model, pair.feed(256, 1))["y"], 1)[:, 2].mean() for model in models)
    assert with_labels > without + 0.05


def test_layers_that_no_gradient_reaches_are_named_and_unchanged():
    pair = mlp("s = Softsign(second) y = MatMul(s, w3)")
    tuned = pair.train()
    assert tuned.frozen == ["first", "second"]
    assert "Softsign" in tuned.notes[-1] and "first, second" in tuned.notes[-1]
    before, after = stored(pair.cut.model), stored(tuned.model)
    assert [name for name in before if not np.array_equal(before[name], after[name])] == ["w3"]


def test_with_no_gradient_at_all_the_cut_model_comes_back():
    pair = mlp("y = Softsign(second)")
    tuned = pair.train()
    assert tuned.model is pair.cut.model and tuned.steps == 0
    assert "Nothing was fine-tuned" in tuned.notes[0]


def test_a_graph_that_torch_cannot_run_keeps_its_repair_and_says_why():
    pair = mlp("s = SequenceConstruct(second) y = ConcatFromSequence<axis=0>(s)")
    tuned = pair.train()
    assert tuned.model is pair.cut.model and tuned.steps == 0
    assert "SequenceConstruct" in tuned.notes[0]


def test_a_shared_weight_stays_shared():
    pair = mlp("s = MatMul(second, w3) t = Transpose(w3) y = MatMul(s, t)")
    tuned = pair.train()
    assert tuned.best_step and tuned.frozen == ["s", "y"]
    assert tuned.model.size == pair.cut.model.size


def test_training_that_only_harms_leaves_the_repair(monkeypatch):
    monkeypatch.setattr("pfa_onnx.finetune.trainer.Trainer.find_rate", lambda *_: -0.02)
    pair = mlp()
    tuned = pair.train()
    assert tuned.model is pair.cut.model and tuned.best_step == 0


def at_step(number, action):
    """A progress bar that calls `action` before that step."""

    def progress(steps, title):
        for step in steps:
            if step == number:
                action()
            yield step

    return progress


def test_an_interrupted_run_keeps_its_best_state_and_says_so():
    def interrupt():
        raise KeyboardInterrupt

    pair = mlp()
    tuned = pair.train(200, progress=at_step(41, interrupt))
    assert tuned.interrupted and tuned.steps == 40 and "interrupted" in tuned.notes[0]
    assert pair.gain(tuned) > 1.2


@pytest.mark.parametrize("moment", ["__init__", "judge", "find_rate"])
def test_an_interruption_before_the_first_step_keeps_the_repair(monkeypatch, moment):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"pfa_onnx.finetune.trainer.Trainer.{moment}", interrupt)
    pair = mlp()
    tuned = pair.train()
    assert tuned.model is pair.cut.model and tuned.interrupted and "interrupted" in tuned.notes[0]


@pytest.mark.parametrize("moment", ["__init__", "find_rate"])
def test_any_failure_before_the_first_step_keeps_the_repair(monkeypatch, moment):
    monkeypatch.setattr(f"pfa_onnx.finetune.trainer.Trainer.{moment}", lambda *_: [][0])
    pair = mlp()
    tuned = pair.train()
    assert tuned.model is pair.cut.model and "out of range" in tuned.notes[0]


def test_a_failure_of_torch_midway_keeps_the_best_state():
    def fail():
        raise RuntimeError("out of memory\nand a long story")

    pair = mlp()
    tuned = pair.train(200, progress=at_step(60, fail))
    assert tuned.best_step == 50 and tuned.notes[0].endswith("out of memory") and pair.gain(tuned) > 1.2


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "for good"])
def test_a_loss_that_turns_nan_falls_back_to_the_best_state(monkeypatch, lasting):
    from pfa_onnx.finetune.descent import Descent

    step = Descent.step

    def spoil(descent, rate):
        step(descent, np.nan)
        if not lasting:
            monkeypatch.undo()

    pair = mlp()
    tuned = pair.train(100, progress=at_step(55, lambda: monkeypatch.setattr(Descent, "step", spoil)))
    assert "NaN" in tuned.notes[0] and pair.gain(tuned) > 1.2
    assert (tuned.steps < 100) == lasting


def test_the_callers_torch_settings_come_back():
    threads = torch.get_num_threads()
    with torch.no_grad():
        assert mlp().train(5).best_step
    assert torch.get_num_threads() == threads


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu(monkeypatch):
    monkeypatch.setitem(globals(), "RUNTIME", replace(RUNTIME, device="cuda"))
    pair = halved()
    tuned = pair.train()
    assert pair.gain(tuned) > 2 and "GPU" in tuned.notes[0]
