"""A data set: samples to calibrate on, and others to score on."""

import csv
from typing import NamedTuple

import numpy as np

from bench.places import shared

Feed = dict[str, np.ndarray]


class Dataset(NamedTuple):
    calibration: Feed
    evaluation: Feed
    labels: np.ndarray | None = None
    calibration_labels: np.ndarray | None = None


def read_table(relative: str) -> list[dict[str, str]]:
    with shared(f"data/{relative}").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def count(samples: Feed) -> int:
    return len(next(iter(samples.values())))


def take(samples: Feed, rows: slice | np.ndarray) -> Feed:
    return {name: values[rows] for name, values in samples.items()}
