"""The command line around a stand-in for `prune`."""

import errno
import os
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import pfa_onnx
from pfa_onnx.arguments import GROUPS
from pfa_onnx.cli import main
from pfa_onnx.errors import BadInput, CannotMeet
from pfa_onnx.options import Options
from pfa_onnx.report import summary
from tests.report.examples import HOSTILE, example


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a line, and gives the status, what was printed, and what `prune` was asked."""

    def run(line, outcome=None):
        calls = []

        def prune(model, data, **options):
            calls.append((model, data, Options(**options)))
            if isinstance(outcome, BaseException):
                raise outcome
            return [(None, outcome or example())]

        monkeypatch.setitem(vars(pfa_onnx), "prune_sizes", prune)
        return main(line.split()), capsys.readouterr(), calls

    return run


def python(*arguments, **settings):
    settings.setdefault("stdout", subprocess.PIPE)
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, *arguments], cwd=root, stderr=subprocess.PIPE, **settings)


def test_the_defaults_are_those_of_the_api(command):
    status, printed, calls = command("nets/a.b.onnx")
    assert (status, printed.out, printed.err) == (0, summary(example()) + "\n", "")
    assert calls == [("nets/a.b.onnx", None, Options(output=Path("nets/a.b.pruned.onnx"), progress=True))]


def test_options_arrive_under_their_api_names(command):
    _, _, [(_, data, options)] = command(
        "m.onnx --data d --macs .5 -o o.onnx --output a=b=values --output c=ignore --report r.json --report r.html "
        "--shape x:0=1x3x48 --classes 7,1 --no-repair --no-factorize --keep a --keep b --max-drop off --quiet"
    )
    assert data == "d"
    assert options == Options(
        macs=0.5,
        output="o.onnx",
        outputs={"a=b": "values", "c": "ignore"},
        reports=["r.json", "r.html"],
        shapes={"x:0": (1, 3, 48)},
        classes=(7, 1),
        repair=False,
        factorize=False,
        keep=["a", "b"],
        max_drop="off",
    )


def test_every_option_has_a_flag():
    names = {settings.get("dest", flag[2:].replace("-", "_")) for group in GROUPS.values() for flag, settings in group}
    assert names - {"data", "quiet"} == {field.name for field in fields(Options)} - {"progress"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "MODEL"),
        ("m --mac 0.5", "--macs"),
        ("m samples.npz", "--data"),
        ("m --macs 50%", "0.5"),
        ("m --energy 1.5", "at most 1"),
        ("m --kl --macs 0.5", "only one"),
        ("m --output out.onnx", "use -o"),
        ("m --shape 1x3", "image=1x3"),
        ("m --shape x=1x0", "above 0"),
        ("m --classes cat", "3,5"),
        ("m --target gpu", "tflite"),
        ("m --data", "--data"),
    ],
)
def test_a_usage_error_is_two_lines_at_most(command, line, message):
    status, printed, _ = command(line)
    assert (status, printed.out) == (2, "")
    assert message in printed.err
    assert printed.err.count("\n") <= 2


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        (BadInput(HOSTILE), 2),
        (CannotMeet("The nearest is 0.7."), 3),
        (KeyboardInterrupt(), 130),
        (MemoryError(), 2),
        (OSError(errno.ENOSPC, "No space left on device"), 2),
    ],
)
def test_a_failure_is_one_safe_line(command, failure, status):
    actual, printed, _ = command("m", failure)
    assert (actual, printed.out) == (status, "")
    assert printed.err.removesuffix("\n").isprintable()


def test_quiet_hides_all_but_what_must_not_be_missed(command):
    assert tuple(command("m --quiet")[1]) == ("", "")
    assert tuple(command("m --quiet", example(unchanged="Why."))[1]) == ("", "Nothing was cut. Why.\n")


def test_help_imports_nothing_heavy():
    done = python("-X", "importtime", "-m", "pfa_onnx", "--help")
    assert done.returncode == 0
    assert done.stdout.isascii()
    assert not any(name in done.stderr for name in (b"numpy", b"onnxruntime", b"tqdm", b"plotly"))
    assert python("-m", "pfa_onnx", "--version").stdout.startswith(b"pfa-onnx 0.")


SUMMARISE = """
import sys, pfa_onnx.cli, tests.report.examples as examples
pfa_onnx.prune_sizes = lambda *_, **__: [(None, examples.example(model="τ.onnx"))]
status = pfa_onnx.cli.main(["m"])
assert "plotly" not in sys.modules
sys.exit(status)
"""


def test_an_ascii_terminal():
    done = python("-c", SUMMARISE, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"\u03c4.onnx" in done.stdout


@pytest.mark.parametrize("arguments", [("-c", SUMMARISE), ("-m", "pfa_onnx", "--help")], ids=["summary", "help"])
def test_a_closed_pipe_is_quiet(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert python(*arguments, stdout=pipe).stderr == b""
