"""Trains the demo: a VGG-style net, wider than Fashion-MNIST needs. Runs in the toolbox."""

import numpy as np
import torch
from torch import nn

from bench.exports import export_classifier
from bench.images import fashion_mnist
from bench.places import REPO

STAGES = ((32,), (64, 64), (128, 128))
HIDDEN = 256
EPOCHS, BATCH = 3, 128
CALIBRATION, EVALUATION = 512, 1000


def main() -> None:
    torch.manual_seed(0)
    (images, labels), (test_images, test_labels) = fashion_mnist()
    net = vgg()
    # The calibration samples are left out of training, as a user's would be.
    train(net, torch.tensor(images[CALIBRATION:]), torch.tensor(labels[CALIBRATION:]))
    models = REPO / "models"
    export_classifier(net, images.shape[1:], str(models / "demo.onnx"))
    np.savez_compressed(models / "demo_samples.npz", image=images[:CALIBRATION])
    np.savez_compressed(models / "demo_eval.npz", image=test_images[:EVALUATION])
    np.save(models / "demo_labels.npy", test_labels[:EVALUATION])


def vgg() -> nn.Module:
    features, channels = nn.Sequential(), 1
    for stage in STAGES:
        for width in stage:
            features.extend([nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()])
            channels = width
        features.append(nn.MaxPool2d(2))
    classifier = nn.Sequential(
        nn.Linear(channels * 3 * 3, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 10)
    )
    net = nn.Sequential()
    for name, part in {"features": features, "flatten": nn.Flatten(), "classifier": classifier}.items():
        net.add_module(name, part)
    return net


def train(net: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    net.to(memory_format=torch.channels_last).train()
    steps = len(images) // BATCH
    optimiser = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, weight_decay=2e-3, nesterov=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=0.1, total_steps=EPOCHS * steps)
    for epoch in range(EPOCHS):
        total = 0.0
        for rows in torch.randperm(len(images)).split(BATCH)[:steps]:
            with torch.autocast("cpu", torch.bfloat16):
                loss = nn.functional.cross_entropy(net(images[rows]), labels[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / steps:.3f}", flush=True)
    net.to(memory_format=torch.contiguous_format)
