"""The command line's spelling of `Options`. Defaults and ranges live there: only what was typed is passed on."""

import argparse
import difflib
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from pfa_onnx.errors import BadInput
from pfa_onnx.options import CHOICES, DEFAULT_MAX_DROP, Options

USAGE = "%(prog)s MODEL [--data PATH] [SIZE] [-o OUT] [options]"
DESCRIPTION = "Make a trained ONNX model smaller and faster, with no training loop, by Principal Filter Analysis (PFA)."
EPILOG = """\
examples:
  %(prog)s model.onnx --data samples.npz
  %(prog)s model.onnx --data samples.npz --macs 0.5 --report report.html
  %(prog)s model.onnx --data photos/ --preprocess imagenet --speedup 1.5

exit status: 0 done, 2 bad input or usage, 3 the request cannot be met"""


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number like 0.5 or 2") from None


def _several(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    """One value, or a list of them with commas between."""

    def read(text: str) -> Any:
        if re.fullmatch(r"\d+,\d{3}.*|0,\d+\D*", text) and "." not in text:
            raise argparse.ArgumentTypeError(f"in {text!r}, a comma would part two sizes. Write 0.5, 1500KB or 0.8,0.5")
        return [convert(part.strip()) for part in text.split(",")] if "," in text else convert(text)

    return read


def _whole_numbers(text: str, separator: str, example: str) -> tuple[int, ...]:
    parts = [part.strip() for part in re.split(separator, text)]
    if not all(re.fullmatch(r"[0-9]{1,18}", part) for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not like {example}")
    return tuple(map(int, parts))


def _classes(text: str) -> tuple[int, ...]:
    return _whole_numbers(text, ",", "3,5 (class numbers, counted from 0)")


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    shape = _whole_numbers(sizes, "[xX×,]", "1x3x48x320")
    if not name or 0 in shape:
        raise argparse.ArgumentTypeError(f"{text!r} needs an input's name and sizes above 0, like image=1x3x48x320")
    return name, shape


def _kind(text: str) -> tuple[str, str]:
    name, _, kind = text.rpartition("=")
    if not name or not kind:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=KIND. To name the file to write, use -o")
    return name, kind


def _option(usage: str, explanation: str, **settings: Any) -> tuple[str, dict[str, Any]]:
    flag, _, metavar = usage.partition(" ")
    if metavar:
        settings["metavar"] = metavar
    else:
        settings.setdefault("action", "store_true")
    return flag, settings | {"help": explanation}


def _choice(name: str, explanation: str) -> tuple[str, dict[str, Any]]:
    default = getattr(Options, name)
    listed = ", ".join(f"{each} (default)" if each == default else each for each in CHOICES[name])
    return _option(f"--{name} NAME", f"{explanation}: {listed}", choices=CHOICES[name])


GROUPS = {
    "samples": [
        _option(
            "--data PATH",
            "typical inputs, a few hundred: .npz, .npy, a folder of images or of test_data_set_N, a .txt or "
            ".csv of sentences, pairs or numbers, or Polygraphy's .json or .py. Without it, inputs are made up and "
            "little is cut",
        ),
        _option(
            "--preprocess NAME",
            "how files or lines become inputs: imagenet, torchvision, yolo, caffe, unit (0 to 1), signed (-1 to 1), "
            "raw (as stored), or FILE.py:FN. Settings may follow, as in imagenet,crop=0.95,mean=0.5,std=0.5,size=256. "
            "Default: the preprocessor_config.json or timm config.json beside the model",
        ),
        _option(
            "--shape NAME=1x3x48x320",
            "an input's dynamic sizes (repeatable)",
            dest="shapes",
            type=_shape,
            action="append",
        ),
    ],
    "SIZE (at most one; with none, the smallest model within --max-drop. A list, 0.8,0.5, makes a file of each)": [
        _option("--kl", "let PFA-KL choose each layer's width, within --max-drop"),
        _option("--energy T", "keep this fraction of each layer's response variance (PFA-En)", type=_several(_number)),
        _option("--macs F", "keep at most this fraction of the multiply-accumulates", type=_several(_number)),
        _option("--params F", "keep at most this fraction of the parameters", type=_several(_number)),
        _option("--size 10MB", "keep at most this many bytes", type=_several(str)),
        _option("--speedup X", "run at least X times faster in onnxruntime on this machine", type=_several(_number)),
        _option("--recipe FILE", "the widths in a report's JSON, edited or not"),
    ],
    "quality": [
        _option(
            "--max-drop P",
            f"points that may be lost, or off (default {DEFAULT_MAX_DROP:g} with --kl or no SIZE)",
            type=_several(str),
        ),
        _option("--eval-data PATH", "measure the drop on these, not on a held-out part of --data"),
        _option("--labels PATH", "measure true accuracy: a .npy or text file, or 'folders' for class folders"),
        _option("--metric FILE.py:FN", "your own score: FN(model_path) gives points, higher is better"),
        _option(
            "--output NAME=KIND",
            "what a model's output holds: classes, detections, embedding, values or ignore (repeatable)",
            dest="outputs",
            type=_kind,
            action="append",
        ),
    ],
    "what to write": [
        _option("-o OUT", "the pruned model (default MODEL.pruned.onnx)", dest="output"),
        _option("--report FILE", "a .json or .html report (repeatable)", dest="reports", action="append"),
        _option("--save-samples FILE.npz", "the samples as the model takes them, for a quantiser"),
        _option("--dry-run", "measure and report, but write no model"),
        _option("--quiet", "print only errors and warnings"),
    ],
    "how to cut": [
        _choice("target", "where the model will run"),
        _option("--keep PATTERN", "leave layers whole whose names match (repeatable)", action="append"),
        _option("--specialize", "serve only inputs like the samples: classes that they lack may be lost"),
        _option("--classes 3,5", "keep only these classes, in this order; implies --specialize", type=_classes),
        _option("--finetune STEPS", "train after the cut (needs the finetune extra)", type=int),
        _choice("method", "'paper' is PFA as published, with no repair or guard"),
        _choice("select", "which filters go"),
        _option("--round-to N", "keep widths that are multiples of N (default: by --target)", type=int),
        _option("--no-repair", "do not refit the layers that lose inputs", dest="repair", action="store_false"),
        _option("--no-factorize", "never split a layer into two thin ones", dest="factorize", action="store_false"),
    ],
    "how to run": [
        _choice("device", "where to run the samples"),
        _option("--threads N", "CPU threads (default: all)", type=int),
        _option("--memory 2GB", f"room for cached activations (default {Options.memory})"),
        _option("--seed N", f"for every random choice (default {Options.seed})", type=int),
    ],
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}.\nSee {self.prog} --help.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # too slow to import for every --help

        print(parser.prog, version("pfa-onnx"))
        parser.exit()


def _parser() -> _Parser:
    parser = _Parser(
        prog="pfa-onnx",
        usage=USAGE,
        description=DESCRIPTION,
        epilog=EPILOG,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=28),
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("model", metavar="MODEL", help="the .onnx file; it is never changed")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    for title, options in GROUPS.items():
        group = parser.add_argument_group(title)
        for flag, settings in options:
            group.add_argument(flag, **settings)
    return parser


def parse(argv: Sequence[str] | None) -> dict[str, Any]:
    """`model`, and those of `data`, `quiet` and the fields of `Options` that were given."""
    parser = _parser()
    namespace, unknown = parser.parse_known_args(argv)
    if unknown:
        parser.error(_misplaced(unknown[0]))
    given = vars(namespace)
    return given | {name: dict(given[name]) for name in ("outputs", "shapes") if name in given}


def _misplaced(word: str) -> str:
    if not word.startswith("-"):
        return f"{word!r} belongs to no option. Samples go after --data, and the file to write after -o"
    flags = [flag for options in GROUPS.values() for flag, _ in options]
    nearest = difflib.get_close_matches(word.partition("=")[0], flags, n=1, cutoff=0.7)
    return f"there is no option {word}" + (f"; the nearest is {nearest[0]}" if nearest else "")
