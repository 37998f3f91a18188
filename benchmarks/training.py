"""The real training command and evaluation beside PyTorch at its best.

The two take turns of a few seconds, with the other suspended, so that a shared machine's slow
spells fall on both. Times are medians. PyTorch's is the better of eager and compiled.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks import common


class Case(NamedTuple):
    episode: str  # ways, shots, queries
    size: int = 28
    channels: int = 1
    plain: bool = False
    prototype: bool = False


PAPER = {
    "5-way 1-shot": Case("5,1,19"),
    "5-way 5-shot": Case("5,5,15"),
    "20-way 1-shot": Case("20,1,10"),
    "20-way 5-shot": Case("20,5,5"),
}
OTHER = {
    "10-way 2-shot": Case("10,2,8"),
    "60-way 1-shot": Case("60,1,2"),
    "32×32 colour": Case("5,1,15", 32, 3),
    "84×84 colour": Case("5,1,5", 84, 3),
    "plain pooling": Case("5,1,19", plain=True),
    "prototypical": Case("20,1,5", prototype=True),
}
TURN_SECONDS = 2.0


def settings(case: Case, folder: Path, device: str) -> list[str]:
    episode = [
        f"episode.{key}={n}" for key, n in zip(("ways", "shots", "queries"), case.episode.split(","), strict=True)
    ]
    words = [*episode, f"data.size={case.size}", f"data.channels={case.channels}", "train.steps=10_000_000"]
    words += ["train.validate_every=10_000_000", "train.checkpoint_every=10_000_000", "train.validation_episodes=2"]
    words += [f"train.log_every={5 if device == 'cpu' else 100}"]
    if case.channels == 3:  # Speed does not depend on what the pictures show.
        for index, pixels in enumerate(
            np.random.default_rng(0).integers(0, 256, (600, case.size, case.size, 3), np.uint8)
        ):
            (folder / "noise" / str(index // 20)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / "noise" / str(index // 20) / f"{index}.png")
        words.append(f"data.source={folder / 'noise'}")
    return words + ["model.pooling=plain"] * case.plain + ["method=prototype"] * case.prototype


@contextlib.contextmanager
def started(*words: object, **environment: str) -> Iterator[subprocess.Popen[str]]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-m", *map(str, words)], env=os.environ | environment, text=True, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def our_turn(process: subprocess.Popen[str], run: Path) -> list[float]:
    """Milliseconds for each step, from the command's own log. The stretches around a pause are left out."""
    first, end = len(common.read_log(run)), time.perf_counter() + TURN_SECONDS
    process.send_signal(signal.SIGCONT)
    while time.perf_counter() < end or len(common.read_log(run)) < first + 5:
        if process.poll() is not None:
            raise RuntimeError(process.communicate()[1])
        time.sleep(0.25)
    process.send_signal(signal.SIGSTOP)
    return common.step_milliseconds(common.read_log(run)[first:])


def their_turn(process: subprocess.Popen[str], request: str) -> float:
    print(request, file=process.stdin, flush=True)
    if not (answer := process.stdout.readline()):
        raise RuntimeError(process.communicate()[1])
    return float(answer)


def serve_pytorch(case: Case, device: str) -> None:
    """Answers each line, such as 'train eager', with a median time."""
    from benchmarks.torch_rcn import median_ms, workloads

    shape = {key: value for key, value in case._asdict().items() if key != "episode"}
    modes = {mode: workloads(case.episode, device, mode == "compiled", **shape) for mode in ("eager", "compiled")}
    for line in sys.stdin:
        job, mode = line.split()
        print(median_ms(modes[mode][job == "eval"], device, 5 if device == "cpu" else 200), flush=True)


def time_evaluation(run: Path) -> None:
    """600 episodes, twice: the first time includes compilation. Both include embedding."""
    from fewshot_jax.command import prepare_process
    from fewshot_jax.inference.testing import evaluate

    prepare_process()
    times = []
    for _ in range(2):
        start = time.perf_counter()
        evaluate(run, {"eval.episodes": 600, "eval.split": "test"})
        times.append(time.perf_counter() - start)
    print(json.dumps({"ms": times[1] / 0.6, "compilation": times[0] - times[1]}))


def measure(name: str, case: Case, arguments: argparse.Namespace) -> list[str]:
    # On a GPU the two processes must share its memory.
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment |= {"FEWSHOT_JAX_DEFAULT_ALLOCATOR": "1"} if arguments.default_allocator else common.TUNED_ALLOCATOR
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        run, words = Path(scratch, "run"), settings(case, Path(scratch), arguments.device) + arguments.overrides
        peer = stack.enter_context(
            started("benchmarks.training", "--serve", name, "--device", arguments.device, **environment)
        )
        command = "fewshot_jax.train", "--config", "rcn_omniglot_5way_1shot", "--workdir", run, *words
        trainer = stack.enter_context(started(*command, **environment))
        modes: dict[str, list[float]] = {"eager": [], "compiled": []}
        their_turn(peer, "train compiled"), our_turn(trainer, run)  # Both compile.
        ours = []
        for _ in range(arguments.turns):
            ours.append(statistics.median(our_turn(trainer, run)))
            for mode, times in modes.items():
                times.append(their_turn(peer, f"train {mode}"))
        our_ms, (eager, compiled) = statistics.median(ours), map(statistics.median, modes.values())
        cells = [f"{our_ms:.1f}", f"{eager:.1f}", f"{compiled:.1f}", f"**{min(eager, compiled) / our_ms:.1f}×**"]
        if name not in PAPER or arguments.default_allocator:
            return [*cells, "", "", "", ""]

        trainer.terminate(), trainer.send_signal(signal.SIGCONT), trainer.wait()
        their_ms = min(their_turn(peer, f"eval {mode}") for mode in modes)
        timing = json.loads(
            common.run_module(
                "benchmarks.training", "--evaluate", run, JAX_ENABLE_COMPILATION_CACHE="false", **environment
            ).out
        )
        return [
            *cells,
            f"{timing['ms']:.1f}",
            f"{their_ms:.1f}",
            f"**{their_ms / timing['ms']:.1f}×**",
            f"{timing['compilation']:.1f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--only", nargs="+", default=[*PAPER, *OTHER], choices=[*PAPER, *OTHER])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--default-allocator", action="store_true", help="leave glibc's allocator alone on both sides")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="for our side, as in train.precision=bfloat16"
    )
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    parser.add_argument("--evaluate", type=Path, help=argparse.SUPPRESS)
    arguments, cases = parser.parse_args(), PAPER | OTHER
    os.environ["JAX_PLATFORMS"] = "cpu" if arguments.device == "cpu" else "cuda,cpu"
    if arguments.serve:
        return serve_pytorch(cases[arguments.serve], arguments.device)
    if arguments.evaluate:
        return time_evaluation(arguments.evaluate)
    common.print_machine("torch")
    training = ["Training, ms", "PyTorch eager", "PyTorch compiled", "Ratio"]
    common.print_header(["Episode", *training, "Evaluation, ms", "PyTorch", "Ratio", "Our compilation, s"])
    for name in arguments.only:
        common.print_row(name, *measure(name, cases[name], arguments))


if __name__ == "__main__":
    main()
