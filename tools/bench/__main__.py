"""Builds real models and samples into a cache outside the repository."""

import argparse

from bench import zoo
from bench.cases import CASES

parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
parser.add_argument("command", choices=["build"])
parser.add_argument("names", nargs="*", metavar="CASE")
for name in parser.parse_args().names or [*CASES, "zoo"]:
    if name == "zoo":
        for file in zoo.manifest():
            print(zoo.fetch(file), flush=True)
    else:
        CASES[name].build()
        print(CASES[name].folder, flush=True)
