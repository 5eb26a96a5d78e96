"""The report as JSON, and the recipe read back from it."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from pfa_onnx.errors import BadInput
from pfa_onnx.limits import MAX_RECIPE_BYTES
from pfa_onnx.options import FilePath
from pfa_onnx.recipe import Recipe
from pfa_onnx.report.value import FORMAT, Report

HOW_TO_EDIT = (
    "--recipe reads only 'recipe' below: 'units' are the filters or heads that each group of layers keeps, "
    "'ranks' those of factorised layers, 'removed' the residual branches that go. What is not listed stays whole."
)
WHERE_FROM = "Give a file that --report R.json wrote."
PARTS = [field.name for field in fields(Recipe)]


def to_json(report: Report) -> str:
    """Strict JSON in plain ASCII, which every editor saves unharmed. The recipe comes first, an entry a line."""
    values = plain(report)
    for layer in values["layers"]:
        del layer["correlation"]
    first = ("format", "model", "request", "help", "recipe")
    last = ("layers", "energy_steps")
    values["help"] = HOW_TO_EDIT
    order = [*first, *(key for key in values if key not in first + last), *last]
    return _laid_out({key: values[key] for key in order}, "") + "\n"


def plain(value: Any) -> Any:
    """Only what JSON can hold: NaN and infinity become None, and numpy's numbers Python's."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def _laid_out(value: Any, indent: str) -> str:
    """As json.dumps(indent=2), but with a line for each layer and not one for each number of its spectrum."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        brackets, lines = "{}", [f"{json.dumps(key)}: {_laid_out(item, inner)}" for key, item in value.items()]
    elif isinstance(value, list) and any(isinstance(item, dict | str) for item in value):
        brackets, lines = "[]", [json.dumps(item) for item in value]
    else:
        return json.dumps(value)
    body = ",\n".join(inner + line for line in lines)
    return f"{brackets[0]}\n{body}\n{indent}{brackets[1]}"


def read_recipe(path: FilePath) -> Recipe:
    """The recipe of a JSON report, or of a file that holds only the recipe."""
    document = _read(path)
    if isinstance(document, dict) and document.get("format", FORMAT) not in (FORMAT, str(FORMAT)):
        raise BadInput(
            f"{path} has report format {document['format']!r}, and this version reads format {FORMAT}. "
            "Upgrade pfa-onnx, or write the report again with this version."
        )
    recipe = document.get("recipe", document) if isinstance(document, dict) else None
    if not isinstance(recipe, dict) or not any(part in recipe for part in PARTS):
        raise BadInput(f'{path} holds no recipe with "units" or "ranks". {WHERE_FROM}')
    if stray := [key for key in recipe if key not in (*PARTS, "format")]:
        raise BadInput(f'The recipe in {path} has an entry "{stray[0]}". Move it into "units" or "ranks".')
    removed = recipe.get("removed", [])
    if not isinstance(removed, list) or not all(isinstance(name, str) for name in removed):
        raise BadInput(f'"removed" in {path} must be a list of layers. Write it like ["conv7"], or [].')
    units, ranks = (_counts(path, part, recipe.get(part, {})) for part in ("units", "ranks"))
    return Recipe(units, ranks, tuple(dict.fromkeys(removed)))


def _read(path: FilePath) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entries := dict(pairs)) < len(pairs):
            [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise BadInput(f'{path} lists "{repeated}" more than once. Keep one of them.')
        return entries

    try:
        with open(path, "rb") as file:
            content = file.read(MAX_RECIPE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read the recipe {path}: {error.strerror}. {WHERE_FROM}") from error
    if len(content) > MAX_RECIPE_BYTES:
        raise BadInput(f"The recipe {path} is over the limit of {MAX_RECIPE_BYTES // 10**6} MB. {WHERE_FROM}")
    try:
        return json.loads(content, object_pairs_hook=without_repeats)  # given bytes, it reads UTF-8, -16 and their BOMs
    except BadInput:
        raise
    except json.JSONDecodeError as error:
        if error.pos == 0:
            raise BadInput(f"{path} is not JSON: it does not start with {{. {WHERE_FROM}") from error
        advice = "Look for a stray or missing comma, quote or brace just before."
        raise BadInput(f"{path} is not valid JSON at line {error.lineno}, column {error.colno}. {advice}") from error
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} cannot be read as JSON in UTF-8 or UTF-16. {WHERE_FROM}") from error


def _counts(path: FilePath, part: str, entries: Any) -> dict[str, int]:
    if not isinstance(entries, dict):
        raise BadInput(f'"{part}" in {path} must give each name a number. Write it like {{"conv1:0": 24}}.')
    for name, count in entries.items():
        whole = type(count) is int or (type(count) is float and count.is_integer())
        if not whole or count < 1:
            raise BadInput(
                f'"{part}" in {path} gives "{name}" {json.dumps(count)[:40]}. '
                "Write a whole number of at least 1, without quotes."
            )
    return {name: int(count) for name, count in entries.items()}
