"""What the rules and layers declare that they understand, against the operators' own schemas."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import onnx
import pytest

from pfa_onnx.channels.rules import RULES
from pfa_onnx.graph.fused import DEFINITIONS
from pfa_onnx.graph.layers.find import OPERATORS
from pfa_onnx.graph.loading import OLDEST_OPSET
from pfa_onnx.graph.signatures import SIGNATURES
from pfa_onnx.runtime.sessions import ort
from tests.channels.oracles import find
from tests.support import parse, random_feed

# An operator can change with no new attribute, as Gemm did in 29. Read the changelog of each before raising this.
REVIEWED_OPSET = 29


def schemas() -> dict[str, list]:
    """The versions of each operator that a model can use."""
    found = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if not schema.domain:
            found[schema.name] = [*found[schema.name] * (schema.since_version > OLDEST_OPSET), schema]
    for schema in ort.capi.onnxruntime_pybind11_state.get_all_operator_schema():
        found.setdefault(f"{schema.domain}.{schema.name}".lstrip("."), [schema])
    return found


def test_every_rule_and_layer_has_a_signature():
    assert {*RULES, *OPERATORS, *DEFINITIONS} <= SIGNATURES.keys()


def test_signatures_are_those_of_the_schemas():
    versions, wrong = schemas(), {}
    for operator, signature in SIGNATURES.items():
        attributes = {name for schema in versions[operator] for name in schema.attributes}
        inputs = max(schema.max_input for schema in versions[operator])
        outputs = max(schema.max_output for schema in versions[operator])
        if operator == "BatchNormalization":  # its further outputs belong to training, which is not understood
            outputs = 1
        if (signature.attributes.keys(), signature.inputs, signature.outputs) != (attributes, inputs, outputs):
            wrong[operator] = attributes, inputs, outputs
        assert max(schema.since_version for schema in versions[operator]) <= REVIEWED_OPSET, operator
    assert not wrong


@pytest.mark.parametrize(
    ("operator", "change", "reason", "layers"),
    [
        ("SpaceToDepth", {"attributes": {"blocksize": []}}, "has the attribute mode", 2),
        ("SpaceToDepth", {"attributes": {"blocksize": [], "mode": ["DCR"]}}, "has mode=CRD", 2),
        ("Clip", {"inputs": 1}, "has more than 1 inputs", 2),
        ("Conv", {"attributes": {}}, "has the attribute strides", 1),
        ("BatchNormalization", {"attributes": {}}, "has the attribute epsilon", 2),
    ],
)
def test_what_is_not_declared_pins(monkeypatch, operator, change, reason, layers):
    model = parse(
        """g (float[N, 3, 8, 8] x) => (float[N, 2, 2, 2] y) {
            a = Conv(x, u)  b = BatchNormalization<epsilon = 0.1>(a, one, one, one, one)  c = Clip(b, zero)
            d = SpaceToDepth<blocksize = 2, mode = "CRD">(c)  y = Conv<strides = [2, 2]>(d, v) }""",
        {"u": (4, 3, 1, 1), "v": (2, 16, 1, 1), "one": np.ones(4, np.float32), "zero": np.float32(0)},
        opset=28,
    )
    monkeypatch.setitem(SIGNATURES, operator, replace(SIGNATURES[operator], **change))
    found = find(model, [random_feed(model)])
    assert len(found.layers) == layers
    assert reason in found.channels.whole["a"]
