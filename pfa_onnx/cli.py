"""The command line: parse, prune, print. Nothing heavy is imported until the arguments are good."""

import errno
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pfa_onnx
from pfa_onnx.arguments import parse
from pfa_onnx.errors import BadInput, PfaError
from pfa_onnx.files import exit_on_termination
from pfa_onnx.text import printable

# As a shell reports a death by SIGINT and by SIGPIPE.
INTERRUPTED = 130
PIPE_CLOSED = 141
DISK_FULL = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with exit_on_termination():
            try:
                _run(**parse(argv))
            finally:
                print(end="", flush=True)  # at exit, a closed pipe could no longer be handled
    except PfaError as error:
        return _fail(f"error: {error}", error.exit_status)
    except MemoryError:
        return _fail("error: Out of memory. Lower --memory, or give fewer or smaller samples.")
    except KeyboardInterrupt:
        return _fail("Interrupted.", INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit
        return PIPE_CLOSED
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        return _fail(f"error: {error.strerror}. Make room, or set TMPDIR to a folder on another disk.")
    return 0


def _run(model: str, data: str | None = None, quiet: bool = False, **options: Any) -> None:
    from pfa_onnx.report import alert, summary_of_sizes

    if not options.get("dry_run"):
        options.setdefault("output", Path(model).parent / f"{Path(model).stem}.pruned.onnx")
    reports = [report for _, report in pfa_onnx.prune_sizes(model, data, progress=not quiet, **options)]
    if not quiet:
        print(summary_of_sizes(reports))
    elif alerts := dict.fromkeys(filter(None, map(alert, reports))):
        print(*alerts, sep="\n", file=sys.stderr)


def _fail(message: str, status: int = BadInput.exit_status) -> int:
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)
    return status
