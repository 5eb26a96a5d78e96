"""Writing files so that no failure leaves half of one, and loading the functions that users name."""

import os
import runpy
import shutil
import signal
import stat
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pfa_onnx.errors import BadInput


class _Replacement:
    """A new file under a scratch name, and the name under which the old one waits until all new ones are in place."""

    def __init__(self, path: str | os.PathLike[str], through_link: bool) -> None:
        self.path = path
        self.destination = Path(os.path.realpath(path)) if through_link else Path(path).absolute()
        mark = os.urandom(6).hex() + self.destination.suffix
        self.new, self.old = (self.destination.parent / f".{state}-{mark}" for state in ("partial", "replaced"))


_waiting: ContextVar[tuple[list[_Replacement], ExitStack]] = ContextVar("waiting")


@contextmanager
def all_or_none() -> Iterator[None]:
    """Hold back every `atomic_write` in the block until its end. Write a file before any that refers to it."""
    if _waiting.get(None):
        yield
        return
    replacements: list[_Replacement] = []
    with exit_on_termination(), ExitStack() as clean_up, _waiting.set((replacements, clean_up)):
        yield
        _put_in_place(replacements)


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, through_link: bool = True) -> Iterator[Path]:
    """Yield an empty file beside `path`, with the same suffix, which becomes `path` only if the block succeeds."""
    file = _Replacement(path, through_link)
    with _staged(file):
        yield file.new
        with file.new.open("rb+") as written:
            os.fsync(written.fileno())  # some file systems report a full disk only now
        if file.destination.exists():
            shutil.copymode(file.destination, file.new)


def atomic_link(path: Path, target: Path) -> None:
    link = _Replacement(path, through_link=False)
    with _staged(link):
        link.new.unlink()
        link.new.symlink_to(os.path.relpath(target, path.parent.resolve()))


def check_writable(path: str | os.PathLike[str], *, through_link: bool = True) -> None:
    """Refuse now, before the long work, a path that `atomic_write` would refuse after it."""
    with exit_on_termination(), _scratch(_Replacement(path, through_link)):
        pass


@contextmanager
def _staged(file: _Replacement) -> Iterator[None]:
    with all_or_none(), _blaming(file):
        replacements, clean_up = _waiting.get()
        clean_up.enter_context(_scratch(file))
        yield
        replacements.append(file)


@contextmanager
def _scratch(file: _Replacement) -> Iterator[None]:
    try:
        with _blaming(file):
            _check_replaceable(file.path, file.destination)
            file.new.touch(exist_ok=False)  # not tempfile, whose files only their owner may read
        yield
    finally:
        if os.path.lexists(file.new):
            file.new.unlink()


def _put_in_place(files: Sequence[_Replacement]) -> None:
    """All old files leave before any new one comes, so that not even a kill leaves an old model with new weights."""
    if len(files) == 1:
        with _blaming(files[0]):
            files[0].new.replace(files[0].destination)
        return
    try:
        for file in reversed(files):
            if os.path.lexists(file.destination):
                with _blaming(file):
                    _check_replaceable(file.path, file.destination)
                    file.destination.replace(file.old)
        for file in files:
            with _blaming(file):
                file.new.replace(file.destination)
    except BaseException:
        _put_back(files)
        raise
    for file in files:
        file.old.unlink(missing_ok=True)


def _put_back(files: Sequence[_Replacement]) -> None:
    """The disk says how far it got: Ctrl-C can come between a rename and any note of it."""
    for file in reversed(files):
        if not os.path.lexists(file.new):
            file.destination.unlink(missing_ok=True)
    for file in files:
        if os.path.lexists(file.old):
            with _blaming(file, f"The old file is now {file.old}."):
                file.old.replace(file.destination)


@contextmanager
def _blaming(file: _Replacement, advice: str = "Choose another place, or make room or access there.") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"Cannot write {file.path}: {error.strerror or error}. {advice}") from error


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
