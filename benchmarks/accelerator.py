"""Checks a GPU or TPU against the CPU, and times it beside PyTorch. It needs no network and no data.

On a CPU it checks the accelerators' path against the CPU's own. The exit status is 1 if a result differs.
A peer that is not installed leaves its cells empty.
"""

import argparse
import functools
import importlib.util
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from benchmarks import common, heads, workloads
from benchmarks.workloads import Work
from fewshot_jax.command import prepare_process
from fewshot_jax.config import Config, load_config, updated
from fewshot_jax.evaluation.episodes import predict_from_tables
from fewshot_jax.layers import plain_forms
from fewshot_jax.threads import map_ahead

TOLERANCE = 0.02  # A maximum that rounding tips the other way moves a gradient by this much, and a fault by far more.
METHODS = {
    "compare": {},
    "prototype": {"model.encoder": "residual"},
    "matching": {},
    "r2d2": {},
    "maml": {},
    "pretrain": {"model.encoder": "resnet12"},
    "triplet": {"triplet.weight": 1},
    "cosegment": {"episode.ways": 4, "episode.groups": 4, "episode.queries": 1, "triplet.weight": 0.1},
}
EPISODES = {"5-way 1-shot": "5,1,19", "20-way 5-shot": "20,5,5"}


class Job(NamedTuple):
    """`peer` takes whether to compile. Each side's call does so many `units` of work."""

    name: str
    ours: Callable[[], Work]
    peer: Callable[[bool], Work | None]
    units: tuple[int, int] = (1, 1)
    needs: str = "torch"


def head_predictions(head: str, episodes: int) -> Work:
    model, features, tasks = heads.given_features(head)

    def predict() -> np.ndarray:
        placed = jax.device_put(model, jax.config.jax_default_device)
        return predict_from_tables(placed, (features, features), tasks.select(slice(episodes)))

    return predict


def difference(work: Work, are_labels: bool = False) -> float:
    """Between the default device on the accelerators' path and the CPU, relative to the CPU's result.

    Labels are taken at the device's default precision, as users get them.
    """
    with jax.default_matmul_precision(None if are_labels else "highest"):
        with plain_forms():
            actual = np.asarray(ravel_pytree(work())[0])
        with jax.default_device(jax.devices("cpu")[0]):
            expected = np.asarray(ravel_pytree(work())[0])
    return float(
        np.mean(actual != expected) if are_labels else np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    )


def differences(small: bool) -> Iterator[tuple[str, float]]:
    def gradient(method: str) -> tuple[str, float]:
        config = updated(Config(), {"method": method, "model.width": 16} | METHODS[method])
        return f"The gradient of `{method}`", difference(workloads.gradient(config))

    def labels(head: str) -> tuple[str, float]:
        return f"The labels of `{head}`", difference(head_predictions(head, 20), are_labels=True)

    # Nearly all of the time goes into compiling, which an accelerator's host can do on many cores at once.
    each = map if jax.default_backend() == "cpu" else map_ahead
    yield from each(gradient, ["compare", "maml"] if small else METHODS)
    yield from each(labels, ["tim"] if small else heads.ALL)
    yield "A tower's features", difference(workloads.embedding(2, 2, "float32"))


def jobs(small: bool, device: str) -> Iterator[Job]:
    def peers() -> object:
        return importlib.import_module("benchmarks.torch_methods")

    def training(name: str, config: Config, peer: Callable[[bool], Work | None]) -> Job:
        return Job(f"A step of {name}", functools.partial(workloads.training, config, steps), peer, (steps, 1))

    def rcn_peer(episode: str, compiled: bool) -> Work:
        return importlib.import_module("benchmarks.torch_rcn").workloads(episode, device, compiled)[0]

    def transformer_peer(precision: str, compiled: bool) -> Work:
        return peers().transformer_pass(count, depth, device, compiled, precision)

    steps, count = (1, 2) if jax.default_backend() == "cpu" else (50, 32)
    width, depth, ways = (8, 2, 4) if small else (64, 12, 32)
    for name, episode in {"2-way 1-shot": "2,1,1"}.items() if small else EPISODES.items():
        shape = dict(zip(("ways", "shots", "queries"), episode.split(","), strict=True))
        yield training(f"RCN, {name}", updated(Config(), {"episode": shape}), functools.partial(rcn_peer, episode))
    plain = {"train.optimizer": "adamax", "train.clip_norm": None, "train.weight_decay": 0}
    config = load_config("pretrain_resnet12_cifar_fs", plain | {"model.width": width, "train.episode.ways": ways})
    yield training("ResNet-12", config, lambda compiled: peers().resnet12_step(2 * ways, width, device, compiled))
    config = load_config("maml_omniglot", plain | {"model.width": width // 2})
    yield training("MAML", config, lambda compiled: None if compiled else peers().maml_step(4, width // 2, device))
    for precision in ("bfloat16", "float32"):
        ours = functools.partial(workloads.embedding, count, depth, precision)
        peer = functools.partial(transformer_peer, precision)
        yield Job(f"An image through DINOv2-small in {precision}", ours, peer, (count, count))
    for head in ["tim"] if small else ["tim", "pt_map", "finetune"]:
        episodes, peer = 20 if small else 200, functools.partial(easyfsl_episode, head, device)
        ours = functools.partial(head_predictions, head, episodes)
        yield Job(f"An episode of `{head}`, beside EasyFSL", ours, peer, (episodes, 1), "easyfsl")


def easyfsl_episode(head: str, device: str, compiled: bool) -> Work | None:
    return None if compiled else functools.partial(heads.easyfsl_predictor(head, device), 0)


def milliseconds(work: Work, wait: Callable[[object], object]) -> float:
    """The median of five calls, after three that compile and warm up."""
    times = []
    for _ in range(8):
        start = time.perf_counter()
        wait(work())
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[3:])


def peer_milliseconds(job: Job, compiled: bool, device: str) -> float | None:
    if not importlib.util.find_spec("torch") or not importlib.util.find_spec(job.needs):
        return None
    import torch

    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")  # As JAX's default is.
    torch.backends.cudnn.benchmark = True
    if (device == "cuda" and not torch.cuda.is_available()) or not (work := job.peer(compiled)):
        return None
    return milliseconds(work, lambda _: device == "cuda" and torch.cuda.synchronize()) / job.units[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a few tiny jobs, and no compiled peer")
    parser.add_argument("--minutes", type=float, default=6, help="after this, no job is started (default: 6)")
    parser.add_argument("--only", default="", metavar="TEXT", help="check nothing, and time the jobs with this name")
    arguments, start = parser.parse_args(), time.monotonic()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs its share.
    prepare_process()
    device, faults = "cpu" if jax.default_backend() == "cpu" else "cuda", 0
    print(f"{jax.devices()[0].device_kind}, on a host of ", end="")
    common.print_machine()

    if not arguments.only:
        common.print_header(["Result", "Difference from the CPU's", ""])
        for name, gap in differences(arguments.small):
            faults += not gap < TOLERANCE
            common.print_row(name, f"{gap:.1e}", "agrees" if gap < TOLERANCE else "**differs**")
        print()
    common.print_header(["Milliseconds", "Ours", "PyTorch eager", "PyTorch compiled", "Ratio"])
    for job in (each for each in jobs(arguments.small, device) if arguments.only in each.name):
        if time.monotonic() - start > 60 * arguments.minutes:
            common.print_row(job.name, "out of time", "", "", "")
            continue
        ours = milliseconds(job.ours(), jax.block_until_ready) / job.units[0]
        theirs = (
            peer_milliseconds(job, False, device),
            None if arguments.small else peer_milliseconds(job, True, device),
        )
        ratio = f"**{min(filter(None, theirs)) / ours:.1f}×**" if any(theirs) else ""
        common.print_row(job.name, *(f"{each:.2f}" if each else "" for each in (ours, *theirs)), ratio)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
