"""Trains the two networks that the experiments prune, once, into the cache."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

from bench.exports import export_classifier
from bench.paper import cifar
from bench.places import staged
from pfa_onnx.finetune.trainer import has_fast_bfloat16

BATCH = 128
SHIFT = 2


@dataclass(frozen=True)
class Network:
    name: str
    stages: tuple[tuple[int, ...], ...]  # filters per 3×3 Conv; a max pool follows each stage
    hidden: tuple[int, ...]
    epochs: int
    weight_decay: float


VGG16 = Network("vgg16", ((64,) * 2, (128,) * 2, (256,) * 3, (512,) * 3, (512,) * 3), (512,), 60, 5e-4)
VGG16_HALF = Network("vgg16_half", ((32,) * 2, (64,) * 2, (128,) * 3, (256,) * 3, (256,) * 3), (256,), 3, 2e-3)
SMALL_CNN = Network("small_cnn", ((32,), (48,), (64, 64), (128, 128)), (), 3, 2e-3)


def trained(network: Network) -> Path:
    path = cifar.FOLDER / f"{network.name}.onnx"
    if not path.exists():
        torch.manual_seed(0)
        module = _module(network)
        _train(module, network)
        with staged(path) as target:
            export_classifier(module.to("cpu", memory_format=torch.contiguous_format), (3, 32, 32), str(target))
    return path


def _module(network: Network) -> nn.Module:
    layers, channels = nn.Sequential(), 3
    for stage in network.stages:
        for width in stage:
            layers.extend([nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()])
            channels = width
        layers.append(nn.MaxPool2d(2))
    layers.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()])
    for width in network.hidden:
        layers.extend([nn.Linear(channels, width), nn.ReLU()])
        channels = width
    return layers.append(nn.Linear(channels, 10))


def _train(module: nn.Module, network: Network) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    images, labels = (torch.from_numpy(array).to(device) for array in cifar.load("train"))
    module.to(device, memory_format=torch.channels_last).train()
    batches = [
        rows for _ in range(network.epochs) for rows in torch.randperm(len(images)).split(BATCH) if len(rows) == BATCH
    ]
    optimiser = torch.optim.SGD(
        module.parameters(), momentum=0.9, weight_decay=network.weight_decay, nesterov=True, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 0.05, len(batches), pct_start=0.2, anneal_strategy="linear", cycle_momentum=False
    )
    for rows in tqdm(batches, f"Training {network.name}", mininterval=5):
        with torch.autocast(device, torch.bfloat16, enabled=has_fast_bfloat16(device)):
            loss = nn.functional.cross_entropy(module(_augmented(images[rows])), labels[rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()


def _augmented(images: Tensor) -> Tensor:
    images[::2] = images[::2].flip(3)
    top, left = torch.randint(2 * SHIFT + 1, (2,)).tolist()
    padded = nn.functional.pad(images, (SHIFT,) * 4, "reflect")
    return padded[..., top : top + 32, left : left + 32].contiguous(memory_format=torch.channels_last)
