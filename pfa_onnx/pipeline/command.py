"""The command that would run a request again."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from pfa_onnx.graph import Model
from pfa_onnx.options import SIZES, Options, flag

LEFT_OUT = {*SIZES, "max_drop", "output", "reports", "save_samples", "dry_run", "progress"}
SINGULAR = {"outputs": "output", "shapes": "shape"}


def command(model: Model, data: Any, options: Options) -> list[str] | None:
    """Without the size, and the files to write. None if something was given as a Python object."""
    if model.path is None:
        return None
    default, words = Options(), ["pfa-onnx", os.path.join(os.curdir, model.path) if _dashed(model.path) else model.path]
    given = {each.name: getattr(options, each.name) for each in fields(options) if each.name not in LEFT_OUT}
    for name, value in {"data": data, **given}.items():
        if value is None or (isinstance(value, str | int | tuple) and value == getattr(default, name, None)):
            continue
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif (texts := _texts(name, value)) is None:
            return None
        else:
            option = flag(SINGULAR.get(name, name))
            words += [word for text in texts for word in ([f"{option}={text}"] if _dashed(text) else [option, text])]
    return list(map(str, words))


def _texts(name: str, value: Any) -> list[str] | None:
    """One for each time that the option is given."""
    if name == "classes":
        return [",".join(map(str, value))]
    if name in SINGULAR and isinstance(value, Mapping):
        return [f"{key}={each if isinstance(each, str) else 'x'.join(map(str, each))}" for key, each in value.items()]
    if isinstance(value, str | int | os.PathLike):
        return [str(value)]
    return list(value) if name == "keep" else None


def _dashed(text: object) -> bool:
    return str(text).startswith("-")
