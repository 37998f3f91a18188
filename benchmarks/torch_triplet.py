"""The triplet paper's network under pytorch-metric-learning: the baseline for the triplet benchmark."""

import argparse
import json

import torch
from pytorch_metric_learning import distances, losses, reducers
from torch import nn

from benchmarks.torch_rcn import median_ms


def every_triplet_loss() -> nn.Module:
    """Equation 1: squared distances at unit length, and the mean over all triplets."""
    return losses.TripletMarginLoss(0.2, distance=distances.LpDistance(power=2), reducer=reducers.MeanReducer())


def three_stacks() -> nn.Module:
    layers: list[nn.Module] = []
    for channels, features, padding in [(1, 16, 0), (16, 32, 0), (32, 64, 1)]:
        convolution = nn.Conv2d(channels, features, 3, padding=padding, bias=False)
        layers += [convolution, nn.BatchNorm2d(features), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * 64, 64)).to(memory_format=torch.channels_last)


def step_ms(batch: int, compiled: bool) -> float:
    network, loss = three_stacks(), every_triplet_loss()
    forward = torch.compile(network, dynamic=False) if compiled else network
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True)
    images, labels = torch.rand(batch, 1, 28, 28), torch.arange(batch) % 10

    def step() -> None:
        optimizer.zero_grad()
        loss(forward(images), labels).backward()
        optimizer.step()

    return median_ms(step, "cpu", 40)


def loss_ms(batch: int) -> float:
    embeddings, labels, loss = (
        torch.randn(batch, 64, requires_grad=True),
        torch.arange(batch) % 10,
        every_triplet_loss(),
    )
    return median_ms(lambda: loss(embeddings, labels).backward(), "cpu", 20)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("batches", type=int, nargs="+")
    steps = {batch: min(step_ms(batch, False), step_ms(batch, True)) for batch in parser.parse_args().batches}
    print(json.dumps({"steps": steps, "loss": loss_ms(256)}))
