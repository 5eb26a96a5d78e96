"""Prints the true accuracy of the demo model and of its pruned copy, on test images that the pruner never saw."""

import sys
from pathlib import Path

import numpy as np

from bench import costs, images
from bench.dataset import take
from bench.inference import batches, open_session


def main(original: Path, pruned: Path) -> None:
    _, samples, labels, _ = images.demo()
    print(f"\nTrue accuracy on {len(labels):,} Fashion-MNIST test images:")
    for name, model in {"before": original, "after": pruned}.items():
        session = open_session(model)
        answers = np.concatenate([session.run(None, feed)[0].argmax(1) for feed in batches(samples, 50)])
        macs, size = costs.macs(model, take(samples, slice(1))), costs.size(model)
        print(f"  {name:6} {np.mean(answers == labels):6.1%}  {macs / 1e6:5.1f} M MACs  {size / 1e6:.2f} MB  {model}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
