"""Torch-Pruning, in each of its settings, on the torch twin of a case's model. Runs in the toolbox."""

import copy
from functools import partial
from itertools import product
from pathlib import Path

import onnx
import torch
import torch_pruning as tp
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad, relu
from torch.optim.swa_utils import update_bn
from torch.utils.flop_counter import FlopCounterMode

from bench.cases import TIMM, Case
from bench.dataset import Feed
from bench.exports import export_classifier, load_timm
from bench.peer_search import Cut, Pruner

BATCH = 32
IMPORTANCES = {"L2": tp.importance.GroupMagnitudeImportance, "Taylor": tp.importance.GroupTaylorImportance}
SCOPES = ("uniform", "global")


def pruners(case: Case, samples: Feed) -> dict[str, Pruner]:
    images = torch.tensor(samples["image"])
    net = load_timm(TIMM[case.name]) if case.name in TIMM else _unfolded(CifarResNet(case.model), images)
    for batch in images.split(BATCH):
        # No tool gets labels, so the gradients for Taylor importance come from the model's own answers.
        logits = net(batch)
        cross_entropy(logits, logits.argmax(1)).backward()
    total = _flops(net, images[:1])

    def prune(importance: str, scope: str, layers: str, sparsity: float) -> Cut:
        pruned = _copy_with_gradients(net)
        tp.pruner.BasePruner(
            pruned,
            images[:1],
            IMPORTANCES[importance](),
            global_pruning=scope == "global",
            pruning_ratio=sparsity,
            ignored_layers=_whole_layers(pruned, layers),
        ).step()

        def write(path: Path) -> None:
            # Not a part of Torch-Pruning, but it needs no training and any careful user would do it.
            update_bn(images.split(BATCH), pruned)
            export_classifier(pruned, images.shape[1:], str(path))

        return Cut(_flops(pruned, images[:1]) / total, write)

    # The CIFAR ResNets widen their stream by padding it, which Torch-Pruning cannot follow.
    reaches = ("all layers", "inside blocks") if case.name in TIMM else ("inside blocks",)
    return {
        ", ".join([*settings, "BatchNorm re-estimated"]): partial(prune, *settings)
        for settings in product(IMPORTANCES, SCOPES, reaches)
    }


def _whole_layers(net: nn.Module, layers: str) -> list[nn.Module]:
    """The classifier; or, to keep the residual stream, also the stem and the last convolution of each block."""
    whole = [[module for module in net.modules() if isinstance(module, nn.Linear)][-1]]
    if layers == "inside blocks":
        for module in net.modules():
            if convolutions := [child for child in module.children() if isinstance(child, nn.Conv2d)]:
                whole.append(convolutions[-1])
    return whole


def _copy_with_gradients(net: nn.Module) -> nn.Module:
    twin = copy.deepcopy(net)
    for parameter, source in zip(twin.parameters(), net.parameters()):
        parameter.grad = source.grad.clone()
    return twin


def _flops(net: nn.Module, image: Tensor) -> int:
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        net(image)
    return counter.get_total_flops()


class CifarResNet(nn.Module):
    """These cases come only as ONNX files, with BatchNorm folded, so the twin is rebuilt from the file's weights."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        graph = onnx.load(path).graph
        weights = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
        *convolutions, classifier = (
            _layer(weights[node.input[1]], weights[node.input[2]])
            for node in graph.node
            if node.op_type in ("Conv", "Gemm")
        )
        self.stem, self.classifier = convolutions[0], classifier
        self.stem_norm = nn.BatchNorm2d(self.stem.out_channels)
        self.blocks = nn.Sequential(*map(_Block, convolutions[1::2], convolutions[2::2], strict=False))

    def forward(self, image: Tensor) -> Tensor:
        return self.classifier(self.blocks(relu(self.stem_norm(self.stem(image)))).mean((2, 3)))


class _Block(nn.Module):
    def __init__(self, first: nn.Conv2d, second: nn.Conv2d) -> None:
        super().__init__()
        self.first, self.second = first, second
        self.first_norm, self.second_norm = nn.BatchNorm2d(first.out_channels), nn.BatchNorm2d(second.out_channels)
        self.padding = (second.out_channels - first.in_channels) // 2
        first.stride = (2, 2) if self.padding else (1, 1)

    def forward(self, x: Tensor) -> Tensor:
        shortcut = pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding)) if self.padding else x
        return relu(self.second_norm(self.second(relu(self.first_norm(self.first(x))))) + shortcut)


def _unfolded(net: CifarResNet, images: Tensor) -> nn.Module:
    """Sets each BatchNorm to change nothing, yet hold its input's statistics, as before it was folded."""

    def adopt(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        state = {"running_mean": mean, "running_var": variance, "bias": mean, "weight": (variance + norm.eps).sqrt()}
        norm.load_state_dict(state, strict=False)

    hooks = [module.register_forward_pre_hook(adopt) for module in net.modules() if isinstance(module, nn.BatchNorm2d)]
    with torch.no_grad():
        net.eval()(images)
    for hook in hooks:
        hook.remove()
    return net


def _layer(weight: Tensor, bias: Tensor) -> nn.Module:
    outputs, inputs = weight.shape[:2]
    layer = nn.Conv2d(inputs, outputs, 3, padding=1) if weight.ndim == 4 else nn.Linear(inputs, outputs)
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer
