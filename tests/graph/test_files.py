"""Loading, refusing and saving files, with and without external data."""

import gc
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper

from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Edit, check_destination, expose, in_memory, load, loading, patching, save, values
from pfa_onnx.runtime.library import ort
from tests.support import parse, random_feed, run, traced

TEXT = "g (float[N, 32] x) => (float[N, 24] y) { h = MatMul(x, a)  r = Relu(h)  s = MatMul(r, b)  y = MatMul(s, c) }"


def dense():
    return parse(TEXT, {"a": (32, 40), "b": (40, 33), "c": (33, 24)})


def external(folder, location="weights.bin"):
    folder.mkdir(exist_ok=True)
    onnx.save(dense().proto, folder / "model.onnx", save_as_external_data=True, location=location)
    return folder / "model.onnx"


def narrowed(model):
    graph = traced(model)
    edit = Edit(graph)
    edit.set_operand(graph.producer["h"], 1, 2 * graph.constant("a"))
    edit.take(graph.producer["h"], 1, 1, np.arange(30))
    edit.take(graph.producer["s"], 1, 0, np.arange(30))
    return edit.finish()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (dense().proto.SerializeToString()[:3000], "truncated"),
        (b"PK\x03\x04 a checkpoint", "not an ONNX model"),
        (onnx.numpy_helper.from_array(np.ones(3)).SerializeToString(), "not an ONNX model"),
    ],
    ids=["missing", "empty", "pointer", "truncated", "zip", "tensor"],
)
def test_a_bad_file_is_named_for_what_it_is(tmp_path, content, message):
    if content is not None:
        (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        load(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<opset_import: ["" : 17, "acme" : 1], ir_version: 8> g (float[2] x) => (float[2] y) { y = acme.Warp(x) }',
         "custom operator acme.Warp"),
        ("g (float[2] x) => (float[2] y) { y = Warp(x) }", "custom operator Warp"),
        ('<ir_version: 8, opset_import: ["" : 99]> g (float[2] x) => (float[2] y) { y = Relu(x) }', "opset 99"),
        ('<ir_version: 3, opset_import: ["" : 6]> g (float[2] x) => (float[2] y) { y = Relu(x) }', "opset 6"),
        ("g (float[2] x) => (float[2] y) { h = Add(x, y)  y = Relu(h) }", "circle"),
        ("g (float[2] x) => (float[2] y) { y = Add(x, nothing) }", "nothing"),
        ("g (float[2] x) => (float[2] y) { h = Relu(x) }", "'y'"),
        ("g (float[2] x) => (float[2] y) { y = Relu(x)  y = Neg(x) }", "'y'"),
        ("g (seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }", "no tensor"),
        ("g (float[2, 3] x) => (float[2, 3] y) { y = MatMul(x, x) }", "cannot run"),
    ],
)  # fmt: skip
def test_a_model_that_cannot_run_is_refused(text, message):
    with pytest.raises(BadInput, match=message):
        traced(parse(text))


def calling(depth, calls):
    functions = "".join(
        f'<domain: "f", opset_import: ["" : 17, "f" : 1]> F{level} (v0) => (v{calls}) {{'
        + " ".join(f"v{i + 1} = {f'f.F{level + 1}' if level + 1 < depth else 'Relu'}(v{i})" for i in range(calls))
        + "}"
        for level in range(depth)
    )
    header = '<ir_version: 8, opset_import: ["" : 17, "f" : 1]>'
    return header + "g (float[2] x) => (float[2] y) { y = f.F0(x) }" + functions


def test_limits_count_what_inlining_would_make():
    assert len(traced(parse(calling(5, 2))).nodes) == 32
    with pytest.raises(BadInput, match="200,000 nodes"):
        parse(calling(20, 10))
    with pytest.raises(BadInput, match="deep"):
        parse(calling(40, 1))
    with pytest.raises(BadInput, match="deep"):
        parse(calling(1, 1).replace("Relu", "f.F0"))


def test_bad_data_files_are_refused(tmp_path):
    path = external(tmp_path / "model")
    data = path.with_name("weights.bin")
    with pytest.raises(BadInput, match="path instead"):
        load(onnx.load(path, load_external_data=False))
    outside = shutil.move(data, tmp_path / "weights.bin")
    with pytest.raises(BadInput, match="missing"):
        load(path)
    data.symlink_to(outside)
    with pytest.raises(BadInput, match="out of the model's folder"):
        load(path)
    data.unlink()
    data.write_bytes(outside.read_bytes()[:-1])
    with pytest.raises(BadInput, match="too short"):
        load(path)
    for location in ("../weights.bin", str(outside)):
        proto = onnx.load(path, load_external_data=False)
        proto.graph.initializer[0].external_data[0].value = location
        path.with_name("moved.onnx").write_bytes(proto.SerializeToString())
        with pytest.raises(BadInput, match="out of the model's folder"):
            load(path.with_name("moved.onnx"))


def test_a_download_cache_of_links_is_read(tmp_path):
    store, snapshot = external(tmp_path / "blobs").parent, tmp_path / "snapshot"
    snapshot.mkdir()
    for name, blob in [("model.onnx", "1a"), ("weights.bin", "2b")]:
        (snapshot / name).symlink_to((store / name).rename(store / blob))
    feed = random_feed(dense())
    np.testing.assert_array_equal(run(load(snapshot / "model.onnx"), feed)["y"], run(dense(), feed)["y"])


def test_the_input_and_its_data_are_never_the_destination(tmp_path):
    model = load(external(tmp_path, "out.onnx.data"))
    (tmp_path / "link.onnx").symlink_to(model.path)
    for name in ("model.onnx", "link.onnx", "out.onnx", "out.onnx.data"):
        with pytest.raises(BadInput, match="would overwrite"):
            check_destination(tmp_path / name, model)
    check_destination(tmp_path / "other.onnx", model)


def test_external_data_is_edited_like_embedded_data(tmp_path, monkeypatch):
    expected = narrowed(dense())
    monkeypatch.setattr(values, "HELD_BYTES", 0)
    monkeypatch.setattr(values, "LEAST_SPILLED_BYTES", 0)
    edited = narrowed(load(external(tmp_path / "in")))
    saved, size, folder = save(edited, tmp_path / "out.onnx"), edited.size, edited.folder
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in", "out.onnx", "out.onnx.data"]
    assert 0 <= size - saved.size < 200
    assert saved.size == sum(file.stat().st_size for file in tmp_path.glob("out.*"))
    onnx.checker.check_model(saved.path, full_check=True)
    feed = random_feed(expected)
    for model in (edited, saved, load(saved.path), load(in_memory(edited)), expose(edited, ["h", "y"])):
        np.testing.assert_array_equal(run(model, feed)["y"], run(expected, feed)["y"])
    again = save(narrowed(load(tmp_path / "in" / "model.onnx")), tmp_path / "in" / "out.onnx")
    assert again.path.read_bytes() == saved.path.read_bytes()
    del edited, model
    gc.collect()
    assert not folder.exists()


@pytest.mark.parametrize("target", ["store/out.onnx", "store/v2.onnx", "v2.onnx"])
def test_a_model_saved_through_a_link_loads_by_both_names(tmp_path, target):
    link, model = tmp_path / "out.onnx", load(external(tmp_path / "in"))
    (tmp_path / "store").mkdir()
    link.symlink_to(target)
    feed = random_feed(model)
    for saved in (model, narrowed(model)):
        check_destination(link, model)
        save(saved, link)
        onnx.checker.check_model(tmp_path / target, full_check=True)
        for path in (link, tmp_path / target):
            session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
            for found in (session.run(None, feed)[0], run(load(path), feed)["y"]):
                np.testing.assert_allclose(found, run(saved, feed)["y"], atol=1e-5)
    assert link.is_symlink()


def test_other_weights_are_neither_overwritten_nor_taken_for_the_new_ones(tmp_path):
    model, other = load(external(tmp_path / "in")), tmp_path / "out.onnx.data"
    other.write_text("other weights")
    (tmp_path / "out.onnx").symlink_to("in/out.onnx")
    with pytest.raises(BadInput, match="for its weights"):
        check_destination(tmp_path / "out.onnx", model)
    (tmp_path / "plain.onnx.data").symlink_to(other)
    onnx.checker.check_model(save(model, tmp_path / "plain.onnx").path)
    assert other.read_text() == "other weights"


@pytest.mark.parametrize("stage", [loading, patching])
def test_what_outgrows_protobuf_moves_to_a_data_file(tmp_path, monkeypatch, stage):
    expected = narrowed(dense())
    monkeypatch.setattr(stage, "MOST_EMBEDDED_BYTES", 1000)
    saved = save(narrowed(dense()), tmp_path / "out.onnx")
    assert saved.path.stat().st_size < 1000
    feed = random_feed(expected)
    np.testing.assert_array_equal(run(load(saved.path), feed)["y"], run(expected, feed)["y"])


def test_inputs_are_data_only_with_dynamic_axes_however_spelled():
    proto = parse(TEXT, {"a": (32, 40), "b": (40, 33), "c": (33, 24)}, opset=9, ir_version=3).proto
    proto.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, [-1, "?", None, "N", 32]))
    assert [(value.name, value.shape) for value in load(proto).inputs] == [("x", (None, None, None, "N", 32))]


def test_even_shapes_and_attributes_may_be_external(tmp_path):
    text = "g (float[N, 32] x) => (float[N, 4, 10] y) { h = MatMul(x, a)  y = Reshape(h, target) }"
    model = parse(text, {"target": np.array([-1, 4, 10])})
    weight = onnx.numpy_helper.from_array(np.ones((32, 40), np.float32))
    model.proto.graph.node.insert(0, helper.make_node("Constant", [], ["a"], value=weight))
    feed = random_feed(model)
    expected = run(model, feed)["y"]
    onnx.save(model.proto, tmp_path / "in.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    model = load(tmp_path / "in.onnx")
    graph = traced(model)
    saved = save(Edit(graph).finish(), tmp_path / "out.onnx")
    for other in (model, graph.part([], ["y"]), load(saved.path)):
        np.testing.assert_array_equal(run(other, feed)["y"], expected)
