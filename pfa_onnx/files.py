"""Writing files so that no failure leaves half of one, and loading the functions that users name."""

import os
import runpy
import shutil
import signal
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pfa_onnx.errors import BadInput


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty file beside `path`, with the same suffix, which becomes `path` only if the block succeeds."""
    with _scratch_file(path) as (scratch, destination):
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())  # some file systems report a full disk only now
        if destination.exists():
            shutil.copymode(destination, scratch)
        scratch.replace(destination)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse now, before the long work, a path that `atomic_write` would refuse after it."""
    with _scratch_file(path):
        pass


@contextmanager
def _scratch_file(path: str | os.PathLike[str]) -> Iterator[tuple[Path, Path]]:
    destination = Path(os.path.realpath(path))  # write through a link, as open() would
    scratch = destination.parent / f".partial-{os.urandom(6).hex()}{destination.suffix}"
    try:
        _check_replaceable(path, destination)
        with exit_on_termination():
            try:
                scratch.touch(exist_ok=False)  # not tempfile, whose files only their owner may read
                yield scratch, destination
            finally:
                scratch.unlink(missing_ok=True)
    except OSError as error:
        cause = error.strerror or error
        raise BadInput(f"Cannot write {path}: {cause}. Choose another place, or make room or access there.") from error


def _check_replaceable(path: str | os.PathLike[str], destination: Path) -> None:
    if destination.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise BadInput(f"Cannot write {path}: it names a folder. Add a file name.")
    if not destination.parent.is_dir():
        raise BadInput(f"Cannot write {path}: there is no folder {Path(path).parent}. Make it first.")
    try:
        mode = destination.stat().st_mode  # unlike exists(), this raises for a name that is too long
    except FileNotFoundError:
        return
    if not (stat.S_ISREG(mode) and os.access(destination, os.W_OK)):
        raise BadInput(f"Cannot write {path}: it is read-only or not an ordinary file. Choose another name.")


class _Terminated(SystemExit):
    """By a signal, and not by a user's own call of sys.exit."""


def _terminate(number: int, frame: object) -> None:
    raise _Terminated(128 + number)


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Make SIGTERM and SIGHUP unwind the stack, so that clean-up runs. A program's own handlers are left alone."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if on_main_thread and hasattr(signal, name)]
    unhandled = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, _terminate)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def users_code(failed: str, advice: str) -> Iterator[None]:
    """Turn whatever goes wrong in a user's function or script, an exit too, into a message."""
    try:
        yield
    except BadInput, _Terminated:
        raise
    except (Exception, SystemExit) as error:
        raise BadInput(f"{failed}: {type(error).__name__}: {error}\n{advice}") from error


def load_function(spec: str) -> Callable[..., Any]:
    """Run the Python file of "FILE.py:FN" and return its function FN."""
    file, _, name = spec.rpartition(":")
    if not file or not name.isidentifier():
        raise BadInput(f"{spec} does not name a function. Write it as FILE.py:FUNCTION.")
    if not os.path.isfile(file):
        raise BadInput(f"There is no file {file}. Check the path in {spec}.")
    # As when Python runs a script, it may import the modules beside it, also from inside its functions.
    if (folder := str(Path(file).resolve().parent)) not in sys.path:
        sys.path.append(folder)
    with users_code(f"{file} failed while loading", "Fix it and retry."):
        defined = runpy.run_path(file)
    if not callable(function := defined.get(name)):
        raise BadInput(f"{file} has no function {name}. Define it there, or put another name after the colon.")
    return function
