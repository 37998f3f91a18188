"""Every triplet of a batch, beside pytorch-metric-learning; and scoring 50 million pairs."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import common

BATCHES = (60, 250)


def our_step_ms(batch: int, run: Path) -> float:
    settings = "triplet.mining=all", f"train.episode={{ways: 10, shots: 1, queries: {batch // 10 - 1}}}"
    length = f"train.steps={30_000 // batch}", "train.log_every=10", "eval.split=validation"
    common.run_module("fewshot_jax.train", "--config", "triplet_fashion_mnist", "--workdir", run, *settings, *length)
    return statistics.median(common.step_milliseconds(common.read_log(run)))


def our_loss_ms() -> dict[str, float]:
    import jax

    from fewshot_jax.command import prepare_process
    from fewshot_jax.losses import mine_triplets, triplet_loss

    prepare_process()
    embeddings, labels, result = jax.random.normal(jax.random.key(0), (256, 64)), jax.numpy.arange(256) % 10, {}
    for name, largest in (("largest_class=26", 26), ("traced labels, no `largest_class`", None)):
        work = jax.jit(jax.value_and_grad(lambda x, y, n=largest: triplet_loss(mine_triplets(x, y, largest_class=n))))
        times = []
        for _ in range(23):
            start = time.perf_counter()
            jax.block_until_ready(work(embeddings, labels))
            times.append(1e3 * (time.perf_counter() - start))
        result[name] = statistics.median(times[3:])
    return result


def main() -> None:
    common.print_machine("torch", "pytorch-metric-learning")
    theirs = json.loads(common.run_module("benchmarks.torch_triplet", *BATCHES, **common.TUNED_ALLOCATOR).out)
    common.print_header(["Work", "Ours, ms", "pytorch-metric-learning, ms", "Ratio"])

    def row(name: str, our_ms: float, their_ms: float) -> None:
        common.print_row(name, f"{our_ms:.1f}", f"{their_ms:.1f}", f"**{their_ms / our_ms:.1f}×**")

    for name, ms in json.loads(common.run_module("benchmarks.triplets", "loss").out).items():
        row(f"Loss and gradient, batch 256, {name}", ms, theirs["loss"])
    with tempfile.TemporaryDirectory() as scratch:
        for batch in BATCHES:
            row(
                f"Training step, batch {batch}",
                our_step_ms(batch, Path(scratch, str(batch))),
                theirs["steps"][str(batch)],
            )
        scoring = common.run_module("fewshot_jax.evaluate", Path(scratch, str(batch)), "eval.split=test", "--json")
    pairs = json.loads(scoring.out)["pairs"]
    print(f"\n`evaluate` on {pairs:,} pairs: {scoring.seconds:.1f} s and {scoring.peak_gigabytes:.2f} GB, all told.")


if __name__ == "__main__":
    print(json.dumps(our_loss_ms())) if sys.argv[1:] == ["loss"] else main()
