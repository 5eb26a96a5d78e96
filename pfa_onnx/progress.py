"""A progress bar for long work, shown on terminals only."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tqdm import tqdm

SECONDS_BEFORE_SHOWING = 0.5


@dataclass(frozen=True)
class Progress:
    enabled: bool = False

    def __call__[Item](self, items: Iterable[Item], title: str, total: int | None = None) -> Iterator[Item]:
        """Yield `items`. The bar goes to standard error, and is wiped when they end."""
        if not self.enabled:
            yield from items
            return
        # disable=None is tqdm's "only on a terminal".
        with tqdm(
            items, title, total, leave=False, disable=None, delay=SECONDS_BEFORE_SHOWING, dynamic_ncols=True, unit=""
        ) as bar:
            yield from bar
