"""ResNet-12 pretraining, MAML and DINOv2-small's blocks as a careful PyTorch user would write them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

Work = Callable[[], object]


def _block(channels: int, features: int, size: int = 3, padding: int = 1, stored: bool = True) -> nn.Sequential:
    convolution = nn.Conv2d(channels, features, size, padding=padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(features, track_running_stats=stored))


class ResidualStage(nn.Module):
    def __init__(self, channels: int, features: int) -> None:
        super().__init__()
        first, second, third = (_block(each, features) for each in (channels, features, features))
        self.inner = nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True), third)
        self.shortcut = _block(channels, features, size=1, padding=0)

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(self.inner(x) + self.shortcut(x), 2).relu()


def _compiled(network: nn.Module, device: str, compiled: bool) -> Callable[[Tensor], Tensor]:
    mode = "reduce-overhead" if device == "cuda" else None
    return torch.compile(network, dynamic=False, mode=mode) if compiled else network


def _images(count: int, channels: int, size: int, device: str) -> Tensor:
    return torch.rand(count, channels, size, size, device=device).contiguous(memory_format=torch.channels_last)


def resnet12_step(count: int, width: int, device: str, compiled: bool) -> Work:
    """A step of whole-class training on `count` colour images of 32×32."""
    widths = [3, *(round(factor * width) for factor in (1, 2.5, 5, 10))]
    stages = map(ResidualStage, widths, widths[1:])
    network = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 64))
    network.to(device, memory_format=torch.channels_last)
    forward, optimizer = _compiled(network, device, compiled), torch.optim.Adamax(network.parameters(), foreach=True)
    images, labels = _images(count, 3, 32, device), torch.arange(count, device=device) % 64

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(forward(images), labels).backward()
        optimizer.step()

    return step


def maml_step(episodes: int, width: int, device: str) -> Work:
    """A second-order step on 5-way 1-shot episodes of 25 queries. `torch.compile` has no second derivatives."""
    layers: list[nn.Module] = []
    for index in range(4):
        layers += [_block(width if index else 1, width, padding=index // 2, stored=False), nn.ReLU()]
        layers += [nn.MaxPool2d(2)] * (index < 2)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(25 * width, 5))
    network.to(device, memory_format=torch.channels_last)
    weights, optimizer = dict(network.named_parameters()), torch.optim.Adamax(network.parameters(), foreach=True)
    support, queries = _images(5, 1, 28, device), _images(25, 1, 28, device)
    labels = torch.arange(25, device=device) % 5

    def step() -> None:
        optimizer.zero_grad()
        for _ in range(episodes):
            loss = F.cross_entropy(network(support), labels[:5])
            slopes = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
            adapted = {name: each - 0.4 * slope for (name, each), slope in zip(weights.items(), slopes, strict=True)}
            F.cross_entropy(functional_call(network, adapted, queries), labels).backward()
        optimizer.step()

    return step


def transformer_pass(count: int, depth: int, device: str, compiled: bool, precision: str) -> Work:
    """`count` images of 224×224 through blocks of DINOv2-small's sizes. On a CPU they are in float32."""
    block = nn.TransformerEncoderLayer(384, 6, 1536, 0, "gelu", batch_first=True, norm_first=True)
    blocks = nn.TransformerEncoder(block, depth, enable_nested_tensor=False).to(device).eval()
    patches, images = nn.Conv2d(3, 384, 14, 14).to(device), _images(count, 3, 224, device)
    if device == "cuda":
        blocks, patches, images = (each.to(getattr(torch, precision)) for each in (blocks, patches, images))
    forward = _compiled(blocks, device, compiled)
    return torch.no_grad()(lambda: forward(patches(images).flatten(2).mT))
