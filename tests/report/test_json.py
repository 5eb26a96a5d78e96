import json
import math
from dataclasses import fields, replace

import numpy as np
import pytest

from pfa_onnx.errors import BadInput
from pfa_onnx.recipe import Recipe
from pfa_onnx.report import Report, check_report_path, is_page, read_recipe, to_json, write_report
from tests.report.examples import example, hostile


def strictly(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_the_report_is_complete_and_the_recipe_first():
    report = example()
    text = to_json(report)
    document = strictly(text)
    assert document.keys() == {"help", *(field.name for field in fields(Report))}
    assert document["format"] == 1
    assert [layer["spectrum"] for layer in document["layers"]] == [layer.spectrum for layer in report.layers]
    assert "correlation" not in text
    top = [line.strip(" ,") for line in text.splitlines()[:16]]
    assert all(f'"{key}": {units}' in top for key, units in report.recipe.units.items())


def test_odd_numbers_stay_strict_json():
    drop = replace(example().drop, low=-math.inf, high=np.float32("nan"), samples=np.int64(3), synthetic=np.True_)
    written = strictly(to_json(example(drop=drop)))["drop"]
    assert [written[key] for key in ("low", "high", "samples", "synthetic")] == [None, None, 3, True]


@pytest.mark.parametrize("report", [example(), hostile(), example(recipe=Recipe(removed=("层", "b")))])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_the_recipe_comes_back_however_it_is_saved(tmp_path, report, encoding):
    path = tmp_path / "r.json"
    write_report(report, path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert read_recipe(path) == report.recipe


def test_a_recipe_alone_will_do(tmp_path):
    (tmp_path / "r.json").write_text('{"units": {"é:0": 12.0}}', encoding="utf-8")
    assert read_recipe(tmp_path / "r.json") == Recipe({"é:0": 12})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "--report R.json"),
        (b"<!doctype html>", "--report R.json"),
        (b"\x08\x07\x12\xff\xfe", "cannot be read as JSON"),
        (b"[" * 100_000, "cannot be read as JSON"),
        (b'{"units": {"a": 1,\n}}', "at line [12].*comma"),
        (b"[1]", "holds no recipe"),
        (b'{"a:0": 3}', "holds no recipe"),
        (b'{"format": 2, "recipe": {"units": {}}}', "format 2"),
        (b'{"recipe": {"units": {}, "rank": {"a": 1}}}', 'entry "rank"'),
        (b'{"units": {"a": 1, "b": 1, "b": 2}}', '"b" more than once'),
        (b'{"units": [3]}', "each name a number"),
        (b'{"removed": "a"}', "list of layers"),
        *((b'{"ranks": {"a": %s}}' % bad, '"a" .* whole number') for bad in (b"0", b"1.5", b"true", b'"3"', b"NaN")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_recipe_gets_one_plain_line(tmp_path, content, message):
    (tmp_path / "r.json").write_bytes(content)
    with pytest.raises(BadInput, match=message) as refusal:
        read_recipe(tmp_path / "r.json")
    assert "\n" not in str(refusal.value)


def test_a_missing_or_huge_recipe_is_refused(tmp_path, monkeypatch):
    with pytest.raises(BadInput, match="Cannot read"):
        read_recipe(tmp_path / "r.json")
    monkeypatch.setattr("pfa_onnx.report.json_form.MAX_RECIPE_BYTES", 100)
    write_report(example(), tmp_path / "r.json")
    with pytest.raises(BadInput, match="over the limit"):
        read_recipe(tmp_path / "r.json")


def test_the_name_chooses_the_form(tmp_path):
    assert is_page("R.HTML")
    assert not is_page("r.json")
    with pytest.raises(BadInput, match=r"\.json or \.html"):
        check_report_path(tmp_path / "r.txt")
    with pytest.raises(BadInput, match="no folder"):
        check_report_path(tmp_path / "no" / "r.json")
