"""A set of samples, and the batches that it is served in."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pfa_onnx.samples.inputs import Feed, Shapes, Slot, with_shapes
from pfa_onnx.samples.masks import Padding, find_padding
from pfa_onnx.samples.storage import Column, Spool, runs

FEW_SCENES = 16
SORTED_TOGETHER = 64  # few enough that the first batches are still a fair draw


@dataclass(frozen=True, eq=False)
class Table:
    """Every sample that was read: a column per input, and a few numbers per row."""

    slots: list[Slot]
    columns: dict[str, Column]
    kinds: np.ndarray  # equal for rows that can share a batch
    scenes: np.ndarray  # equal for near-duplicates
    labels: np.ndarray | None = None
    trimmed: tuple[str, ...] = ()  # inputs whose last axis is cut to each batch's longest sequence
    augmented: bool = False  # made from the user's samples, and not one of them

    @cached_property
    def fixed_batch(self) -> int | None:
        batched = [slot for slot in self.slots if slot.batch_axis is not None]
        return next((slot.fixed_batch for slot in batched if slot.fixed_batch), None) if batched else 1

    @cached_property
    def padding(self) -> Padding | None:
        return find_padding(self.slots, self.columns)

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        """Up to each sequence's last real token."""
        assert self.padding is not None
        real = self.padding.real_tokens(self.columns, rows)
        return real.shape[1] - real[:, ::-1].argmax(axis=1)


@dataclass(frozen=True, eq=False)
class Batch:
    """The samples of one run. Nothing is read until it is asked for, and nothing is kept."""

    table: Table
    rows: np.ndarray  # of the table; a fixed-size batch is filled by repeating them
    count: int  # of the real samples, which come first

    @property
    def width(self) -> int:
        """`count` and the filler. It is 1 where a sample is a whole feed, whatever that feed's first axis."""
        return len(self.rows)

    @property
    def labels(self) -> np.ndarray | None:
        return None if self.table.labels is None else self.table.labels[self.rows[: self.count]]

    @property
    def augmented(self) -> bool:
        return self.table.augmented

    @property
    def scenes(self) -> np.ndarray:
        return self.table.scenes[self.rows[: self.count]]

    def feed(self) -> Feed:
        feed = {slot.input.name: self._read(slot) for slot in self.table.slots}
        return feed | {name: np.ascontiguousarray(feed[name][..., : self._length]) for name in self.table.trimmed}

    def rows_of(self, feed: Feed) -> Feed:
        """The samples in a feed like this batch's, one row each, as `Samples.like` takes them."""
        rows = {}
        for slot in self.table.slots:
            value, axis = feed[slot.input.name], slot.batch_axis
            stacked = value[None].repeat(self.count, 0) if axis is None else np.moveaxis(value, axis, 0)
            rows[slot.input.name] = stacked[: self.count]
        return rows

    def mask(self) -> np.ndarray | None:
        """[width, tokens], True on real tokens; None if the samples are not padded sequences."""
        padding = self.table.padding
        return None if padding is None else padding.real_tokens(self.table.columns, self.rows)[:, : self._length]

    @cached_property
    def _length(self) -> int | None:
        return int(self.table.lengths(self.rows).max()) if self.table.trimmed else None

    def _read(self, slot: Slot) -> np.ndarray:
        column = self.table.columns[slot.input.name]
        if slot.batch_axis is None:
            return column.read(self.rows[:1])[0, ...]
        return np.ascontiguousarray(np.moveaxis(column.read(self.rows), 0, slot.batch_axis))


@dataclass(frozen=True, eq=False)
class Samples:
    """Some rows of a table, in some order."""

    table: Table
    rows: np.ndarray
    description: str
    notes: list[str] = field(default_factory=list)
    synthetic: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice | np.ndarray | list[int]) -> Samples:
        return replace(self, rows=self.rows[chosen])

    @property
    def labels(self) -> np.ndarray | None:
        return None if self.table.labels is None else self.table.labels[self.rows]

    @property
    def scenes(self) -> np.ndarray:
        return self.table.scenes[self.rows]

    @property
    def distinct(self) -> int:
        """How many samples there are when near-duplicates count once."""
        return len(np.unique(self.scenes))

    @property
    def warning(self) -> str | None:
        if self.distinct >= min(FEW_SCENES, len(self) // 2):
            return None
        return (
            f"The {len(self)} samples are near-duplicates of only {self.distinct}, so the measured drop says "
            "little about other inputs. Use more varied samples."
        )

    def hashes(self) -> Iterator[int]:
        """Equal for exact copies of a sample, however far each is padded. They hold only within one process."""
        table = self.table
        for row in self.rows[:, None]:
            values = [column.read(row) for column in table.columns.values()]
            if table.padding is not None:
                real = table.padding.real_tokens(table.columns, row)[0]
                values = [value[..., real] if value.shape[-1] == len(real) else value for value in values]
            yield hash(tuple(value.tobytes() for value in values))

    def unlabelled(self) -> Samples:
        return replace(self, table=replace(self.table, labels=None))

    def trimmed(self, inputs: tuple[str, ...]) -> Samples:
        return replace(self, table=replace(self.table, trimmed=inputs))

    def like(self, parts: Iterable[Mapping[str, np.ndarray]], augmented: bool = True) -> Samples:
        """Other samples for the same inputs. Each part holds as many rows for every input."""
        spools = {name: Spool() for name in self.table.columns}
        numbers: dict[tuple[object, ...], int] = {}
        kinds: list[int] = []
        for part in parts:
            for name, spool in spools.items():
                spool.add(part[name])
            shared = [part[slot.input.name][:1].tobytes() for slot in self.table.slots if slot.batch_axis is None]
            kind = (*(part[name].shape[1:] for name in spools), *shared * (self.table.fixed_batch != 1))
            kinds += [numbers.setdefault(kind, len(numbers))] * len(part[name])
        columns, rows = {name: spool.column() for name, spool in spools.items()}, np.arange(len(kinds))
        table = Table(self.table.slots, columns, np.array(kinds), -1 - rows, None, self.table.trimmed, augmented)
        vars(table)["padding"] = self.table.padding  # not to be found again, perhaps otherwise
        return Samples(table, rows, self.description)

    def batches(self, size: int) -> list[Batch]:
        """At most `size` samples to a batch, unless the model fixes its batch size.

        They stay in order, except that sequences which will be trimmed join their neighbours of like length.
        """
        fixed = self.table.fixed_batch
        step, positions, batches = fixed or max(1, size), np.arange(len(self)), []
        for first, last in runs(self.table.kinds[self.rows]):
            for start in range(first, last, SORTED_TOGETHER) if self.table.trimmed else ():
                near = positions[start : min(start + SORTED_TOGETHER, last)]
                near[:] = near[np.argsort(self.table.lengths(self.rows[near]), kind="stable")]
            for start in range(first, last, step):
                rows = self.rows[positions[start : min(start + step, last)]]
                filled = np.resize(rows, fixed) if fixed and len(rows) < fixed else rows
                batches.append(Batch(self.table, filled, len(rows)))
        return batches


def example_feed(samples: Samples, shapes: Shapes) -> Feed:
    """A feed to time the model on: its smallest batch, tiled or cropped to `shapes`."""
    slots = samples.table.slots
    feed = samples[:1].batches(1)[0].feed()
    sized = with_shapes([slot.input for slot in slots], shapes)
    batch_sizes = [
        shapes[s.input.name][s.batch_axis] for s in slots if s.input.name in shapes and s.batch_axis is not None
    ]
    for slot, value in zip(slots, sized):
        for axis, size in enumerate(value.shape or ()):
            wanted = batch_sizes[0] if batch_sizes and axis == slot.batch_axis else size
            if isinstance(wanted, int) and wanted != feed[value.name].shape[axis]:
                feed[value.name] = feed[value.name].take(np.arange(wanted), axis, mode="wrap")
    return feed
