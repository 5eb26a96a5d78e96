import errno
import io
import itertools
import os
import signal
import stat
import subprocess
import sys

import pytest

from pfa_onnx.errors import BadInput
from pfa_onnx.files import all_or_none, atomic_write, check_writable, exit_on_termination, load_function, users_code
from pfa_onnx.progress import Progress

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits and permissions")


def write(path, text):
    with atomic_write(path) as scratch:
        scratch.write_text(text)


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def test_the_old_file_stands_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "a.npz"
    path.write_text("old")
    with atomic_write(path) as scratch:
        scratch.write_text("new")
        assert (path.read_text(), scratch.suffix) == ("old", ".npz")
    assert contents(tmp_path) == {"a.npz": "new"}


@posix
@pytest.mark.parametrize(
    ("accident", "status", "message"),
    [
        ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT, "KeyboardInterrupt"),
        ("signal.raise_signal(signal.SIGTERM)", 143, ""),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9)); scratch.write_bytes(bytes(99))", 1, "Cannot write a.txt"),
    ],
)
def test_an_accident_leaves_no_partial_file(tmp_path, accident, status, message):
    (tmp_path / "a.txt").write_text("old")
    program = f"""
import resource, signal
from pfa_onnx.files import atomic_write
signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs start with it ignored
with atomic_write("a.txt") as scratch:
    scratch.write_text("half")
    {accident}
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status
    assert message in done.stderr
    assert contents(tmp_path) == {"a.txt": "old"}


@pytest.mark.parametrize("done", [False, True], ids=["fails", "is interrupted"])
@pytest.mark.parametrize("rename", range(5))
def test_old_and_new_files_never_stand_together(tmp_path, monkeypatch, rename, done):
    old = {"data": "old", "model": "old"}
    for name in old:
        write(tmp_path / name, "old")
    renames, replace = itertools.count(), os.replace

    def faulty(source, destination):
        if (now := next(renames) == rename) and not done:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, destination)
        standing = {name: text for name, text in contents(tmp_path).items() if name[0] != "."}  # as a kill would leave
        assert len(set(standing.values())) <= 1 and ("data" in standing or "model" not in standing)
        if now:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", faulty)
    with pytest.raises(KeyboardInterrupt if done else BadInput), all_or_none():
        for name in ("data", "model", "report"):
            write(tmp_path / name, "new")
    assert contents(tmp_path) == old


def test_signal_handlers_are_put_back(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    write(tmp_path / "a", "")
    assert signal.getsignal(signal.SIGTERM) == before


@posix
def test_permissions_and_links_behave_as_with_open(tmp_path):
    (tmp_path / "plain").write_text("")
    write(tmp_path / "new", "")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "plain").chmod(0o640)
    (tmp_path / "link").symlink_to("plain")
    write(tmp_path / "link", "through")
    assert (tmp_path / "plain").read_text() == "through"
    assert stat.S_IMODE((tmp_path / "plain").stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("name", "message"), [("", "folder"), ("new/", "folder"), ("no/a", "no folder"), ("a" * 300, "Cannot write")]
)
def test_a_bad_destination_is_refused(tmp_path, name, message):
    with pytest.raises(BadInput, match=message):
        check_writable(f"{tmp_path}/{name}")
    check_writable(tmp_path / "fine")
    assert contents(tmp_path) == {}


@posix
def test_a_special_file_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadInput, match="not an ordinary file"):
        write(tmp_path / "pipe", "")
    assert (tmp_path / "pipe").is_fifo()


def test_a_function_sees_its_globals_and_its_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "neighbour_of_score.py").write_text("TWO = 2")
    (tmp_path / "score.py").write_text(
        "THREE = 3\ndef score():\n    from neighbour_of_score import TWO\n    return TWO * THREE\n"
        "if __name__ == '__main__':\n    raise SystemExit"
    )
    assert load_function(f"{tmp_path}/score.py:score")() == 6


@pytest.mark.parametrize(
    ("source", "spec", "message"),
    [
        ("", "a.py", "FILE.py:FUNCTION"),
        ("", "b.py:f", "no file b.py"),
        ("f = 1", "a.py:f", "no function f"),
        ("def f(:", "a.py:f", "SyntaxError"),
        ("import sys; sys.exit(0)", "a.py:f", "SystemExit"),
    ],
)
def test_a_bad_function_is_refused(tmp_path, monkeypatch, source, spec, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text(source)
    with pytest.raises(BadInput, match=message):
        load_function(spec)


@pytest.mark.parametrize(("enabled", "terminal"), [(True, True), (True, False), (False, True)])
def test_progress_shows_on_terminals_only(monkeypatch, enabled, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr("pfa_onnx.progress.SECONDS_BEFORE_SHOWING", 0)
    assert list(Progress(enabled)(iter("abc"), "Observing", total=3)) == ["a", "b", "c"]
    assert ("Observing" in screen.getvalue()) == (enabled and terminal)


def test_a_kill_during_a_users_function_is_not_taken_for_its_failure():
    with pytest.raises(SystemExit) as ended, exit_on_termination(), users_code("It failed", "Fix it."):
        signal.raise_signal(signal.SIGTERM)
    assert ended.value.code == 128 + signal.SIGTERM
