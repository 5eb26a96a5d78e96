"""What to do when onnxruntime fails in the middle of a job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from pfa_onnx.errors import BadInput
from pfa_onnx.runtime import RunError, Runtime
from pfa_onnx.subject import Subject


def on_the_device[T](subject: Subject, job: Callable[[Subject], T]) -> T:
    """Do `job`, with batches half as large each time the device runs out of memory."""
    while True:
        try:
            return job(subject)
        except RunError as failure:
            if not failure.out_of_memory or subject.batch_size == 1:
                raise
        subject = replace(subject, largest_batch=subject.batch_size // 2)


@contextmanager
def running_on(runtime: Runtime) -> Iterator[Runtime]:
    """Within its threads, and with its failures as messages."""
    try:
        with runtime.limiting_threads():
            yield runtime
    except RunError as failure:
        if failure.out_of_memory:
            raise BadInput(
                f"Out of memory on the {runtime.device.upper()}. "
                "Give smaller samples, or run on a device with more memory (--device)."
            ) from failure
        raise BadInput(
            f"onnxruntime could not run the model on one of the samples: {failure}\n"
            "Check that every sample has a size, and values, that the model accepts."
        ) from failure
