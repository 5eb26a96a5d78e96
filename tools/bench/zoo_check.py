"""Prunes a zoo file on random samples, and checks the result against the original."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from bench import costs, product, results, zoo
from bench.dataset import Feed
from bench.inference import open_session

SAMPLES = 32
UNMET = 3
METADATA = ("ir_version", "opset_import", "metadata_props", "producer_name", "producer_version", "doc_string", "domain")


def measure(run: results.Run) -> results.Result:
    name, rng, folder = run.case.removeprefix("zoo/"), np.random.default_rng(0), run.fresh_folder()
    original, output, options = zoo.fetch(name), folder / "model.onnx", run.options
    _save_samples([zoo.random_feed(name, rng) for _ in range(SAMPLES)], folder / "samples")
    figures = product.prune(original, folder / "samples", options, output)
    nearest = re.findall(r"--params [\d.]*\d", figures["message"])
    if figures["exit"] == UNMET and nearest:
        options = re.sub(r"--params \S+", nearest[-1], options)
        figures = product.prune(original, folder / "samples", options, output)
    if figures["exit"] == 0:
        figures["params"] = costs.parameters(output) / costs.parameters(original)
        figures["faults"] = "; ".join(faults(original, output, [zoo.random_feed(name, rng) for _ in range(2)]))
    return figures | {"settings": options}


def faults(original: Path, pruned: Path, feeds: list[Feed]) -> Iterator[str]:
    """Each way in which the pruned file is worse than the original. The original's own faults are not counted."""
    before, after = onnx.load(original), onnx.load(pruned)
    yield from (f"{field} changed" for field in METADATA if getattr(before, field) != getattr(after, field))
    if _interface(before) != _interface(after):
        yield "interface changed"
    if (complaint := _complaint(pruned)) and not _complaint(original):
        yield f"checker: {complaint}"
    # Only the manifest's shapes are known to be valid, so the original says which others to try.
    trials = [feeds, *([_doubled(feed, axis) for feed in feeds] for axis in (0, -1))]
    for trial in trials:
        expected = _run(original, trial)
        if isinstance(expected, str):
            continue
        found = _run(pruned, trial)
        if isinstance(found, str):
            yield f"does not run: {found}"
        elif not all(map(_alike, expected, found, strict=False)):
            yield "outputs changed shape or are not finite"


def _save_samples(feeds: list[Feed], folder: Path) -> None:
    """In the ONNX zoo's layout, the one that can hold fixed batches and scalars."""
    for number, feed in enumerate(feeds):
        sample = folder / f"test_data_set_{number}"
        sample.mkdir(parents=True)
        for position, (name, values) in enumerate(feed.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(values, name), sample / f"input_{position}.pb")


def _interface(model: onnx.ModelProto) -> tuple[list[onnx.ValueInfoProto], list[onnx.ValueInfoProto]]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights], list(model.graph.output)


def _complaint(model: Path) -> str:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return ""


def _doubled(feed: Feed, axis: int) -> Feed:
    return {name: values.repeat(2, axis) if values.ndim > 1 else values for name, values in feed.items()}


def _run(model: Path, feeds: list[Feed]) -> list[tuple[np.ndarray, ...]] | str:
    """Each output on every feed, or the error. Optimisations are off: a layout rewrite can hide a mismatched cut."""
    try:
        session = open_session(model, optimise=False)
        return list(zip(*(session.run(None, feed) for feed in feeds)))
    except Exception as error:  # onnxruntime's errors share no narrower base.
        return str(error)


def _alike(expected: tuple[np.ndarray, ...], found: tuple[np.ndarray, ...]) -> bool:
    depends_on_data = len({values.shape for values in expected}) > 1
    return all(
        (new.ndim == old.ndim if depends_on_data else new.shape == old.shape)
        and (np.isfinite(new).all() or not np.isfinite(old).all())
        for old, new in zip(expected, found)
    )
