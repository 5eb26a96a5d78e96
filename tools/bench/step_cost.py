"""Times a training step from the ONNX file against the same network written in torch. Runs in the toolbox."""

from collections.abc import Callable
from itertools import pairwise
from math import prod
from statistics import median
from time import perf_counter

import numpy as np
import torch
from torch import nn

from bench.cases import CASES, TIMM, TRAINED, Case
from bench.exports import load_timm
from bench.peer_torch import CifarResNet
from pfa_onnx.finetune.descent import Descent
from pfa_onnx.finetune.network import Network
from pfa_onnx.graph import Feed, load, trace
from pfa_onnx.runtime import choose_runtime

TURNS = 5
MOST = 1.3
RATE = 1e-6  # so that both networks stay as they are


def main() -> None:
    print("| case | samples | from ONNX, s | in torch, s | ratio |\n| --- | --- | --- | --- | --- |")
    for name, size in TRAINED.items():
        case = CASES[name]
        feed = {key: values[:size] for key, values in case.samples("calibration").items()}
        steps = _from_onnx(case, feed), _native(case, feed)
        _, *turns = ([_seconds(step) for step in steps] for _ in range(1 + TURNS))
        (ours, theirs), ratio = np.median(turns, axis=0), median(ours / theirs for ours, theirs in turns)
        verdict = f"{ratio:.2f} (≤ {MOST}){' ✗' * (ratio > MOST)}"
        print(f"| {name} | {size} | {ours:.2f} | {theirs:.2f} | {verdict} |", flush=True)


def _from_onnx(case: Case, feed: Feed) -> Callable[[], None]:
    runtime = choose_runtime("cpu", None)
    graph = trace(load(case.model), [case.one_sample()], runtime)
    constants = (name for name in graph.tensors if graph.is_constant(name))
    trained = {name for name in constants if (each := graph.tensors[name]).dtype.kind == "f" and prod(each.shape) > 1}
    output = graph.model.proto.graph.output[0].name
    network = Network(graph, [output], runtime, "cpu", trained)
    descent = Descent(network.weights.values())

    def step() -> None:
        network(feed)[output].square().mean().backward()
        descent.step(RATE)

    return step


def _native(case: Case, feed: Feed) -> Callable[[], None]:
    in_timm = case.name in TIMM
    module = load_timm(TIMM[case.name]) if in_timm else CifarResNet(case.model)
    _remove_norms(module, fold=in_timm)  # the CIFAR twin has the file's weights, which are folded already
    module.to(memory_format=torch.channels_last)
    images = torch.from_numpy(*feed.values()).contiguous(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(module.parameters(), RATE, fused=True)

    def step() -> None:
        module(images).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def _remove_norms(module: nn.Module, fold: bool) -> None:
    """The ONNX file has no BatchNorm left, so the module must not pay for one either."""
    for (conv_name, conv), (name, norm) in pairwise(list(module.named_modules())):
        if isinstance(norm, nn.BatchNorm2d):
            if fold:
                module.set_submodule(conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
            module.set_submodule(name, getattr(norm, "act", nn.Identity()))  # timm keeps the activation inside


def _seconds(step: Callable[[], None]) -> float:
    start = perf_counter()
    step()
    return perf_counter() - start
