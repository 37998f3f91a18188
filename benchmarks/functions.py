"""Time of each public Python function on a small input and on one ten times the usual size.

Each group and size has a process of its own, whose peak memory is the group's last row.
"""

import argparse
import functools
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import common
from benchmarks.scale import write_noise
from fewshot_jax import CoSegmenter, FewShotClassifier, layers, losses, models, save_page, sort_photos
from fewshot_jax.command import prepare_process
from fewshot_jax.config import load_config
from fewshot_jax.config.schema import ModelConfig
from fewshot_jax.inference.comparing import compare
from fewshot_jax.inference.studies import Study
from fewshot_jax.inference.testing import evaluate
from fewshot_jax.training import train

Calls = Iterator[tuple[str, Callable[[], object]]]


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def classifier(count: int, scratch: Path) -> Calls:
    images, labels, fitted = noise(count, 64, 64), np.arange(count) // 5, FewShotClassifier("omniglot")
    yield "fit", lambda: fitted.fit(images, labels)
    rng = np.random.default_rng(1)  # New images each time, since a copy would count once.
    yield "partial_fit, of five more", lambda: fitted.partial_fit(rng.integers(0, 256, (5, 64, 64), np.uint8), [0] * 5)
    for name in ("predict", "predict_proba", "classify", "transform"):
        yield name, functools.partial(getattr(fitted, name), images)
    yield "score", lambda: fitted.score(images, labels)
    yield "stream, to its first answer", lambda: next(fitted.stream(images))
    yield "save", lambda: fitted.save(scratch / "saved")
    yield "load", lambda: FewShotClassifier.load(scratch / "saved")
    yield "export", lambda: fitted.export(scratch / "exported")


def checking(count: int, scratch: Path) -> Calls:
    files = sorted(write_noise(scratch / "examples", count // 5, 5).glob("*/*"))
    heap, labels = sorted(write_noise(scratch / "heap", 1, count, seed=1).glob("*/*")), [f.parent.name for f in files]
    fitted = FewShotClassifier(size=56).fit(files, labels)
    yield "relabel", lambda: fitted.relabel({0: labels[0]})
    yield "remove, and partial_fit", lambda: fitted.remove(files[:1]).partial_fit(files[:1], labels[:1])
    # Both are kept until the examples change.
    yield "relabel and estimate", lambda: fitted.relabel({0: fitted.labels_[0]}).estimate().accuracy
    yield "relabel and check", lambda: fitted.relabel({0: fitted.labels_[0]}).check().estimate.accuracy
    yield "suggest", lambda: fitted.suggest(heap)
    yield "save_page", lambda: save_page(scratch / "page.html", fitted, heap)
    yield "sort_photos", lambda: sort_photos(tempfile.mkdtemp(dir=scratch), fitted, heap)


def segmenter(count: int, scratch: Path) -> Calls:
    photos, model = list(noise(count, 375, 500, 3)), CoSegmenter()
    yield "segment", lambda: model.segment(photos)
    yield "segment, from a box", lambda: model.segment(photos, [(photos[0], (100, 100, 300, 300))])
    yield "stream and cutout", lambda: [each.cutout().size for each in model.stream(photos)]


def runs(episodes: int, scratch: Path) -> Calls:
    settings = {"data.source": write_noise(scratch / "images", 100, 20), "train.steps": 10, "eval.episodes": episodes}
    yield "load_config", lambda: load_config("rcn_omniglot_5way_1shot", settings)
    config = load_config("rcn_omniglot_5way_1shot", settings)
    yield "train, for ten steps and its test", lambda: train(config, tempfile.mkdtemp(dir=scratch))
    run = next(scratch.glob("*/run.json")).parent
    yield "evaluate", lambda: evaluate(run)
    yield "compare, two heads", lambda: compare([run], {"head": ["compare", "ridge"]}).to_markdown()
    yield "Study.predict, with a shift", lambda: Study(run).predict("left", 1)


def loss_functions(batch: int, scratch: Path) -> Calls:
    embeddings, labels = jax.random.normal(jax.random.key(0), (batch, 128)), jnp.arange(batch) // 4
    logits, memory = embeddings[:, np.arange(batch // 4) % 128], losses.init_margin_memory(batch)

    def mined(embeddings: jax.Array, mining: str = "all") -> losses.Triplets:
        return losses.mine_triplets(embeddings, labels, mining, jax.random.key(0), largest_class=4)

    def differentiated(loss: Callable[[jax.Array], jax.Array], values: jax.Array = embeddings) -> Callable[[], object]:
        return functools.partial(jax.jit(jax.value_and_grad(loss)), values)

    for mining in ("random", "all", "semihard", "hard"):
        name = f"mine_triplets and triplet_loss, {mining}"
        yield name, differentiated(lambda values, mining=mining: losses.triplet_loss(mined(values, mining)))
    yield (
        "adaptive_triplet_loss",
        differentiated(lambda x: losses.adaptive_triplet_loss(mined(x), x, labels, memory)[0]),
    )
    yield "scatter", differentiated(lambda values: sum(losses.scatter(values, labels)))
    yield "kl_correction", differentiated(lambda norms: losses.kl_correction(norms, memory.norms), 2 * memory.norms)
    yield "triplet_margins", differentiated(lambda values: losses.triplet_margins(mined(values), 1.0)[0].sum())
    yield "neighbour_loss", differentiated(lambda values: losses.neighbour_loss(values, labels, 16))
    yield "compare_loss", differentiated(lambda values: losses.compare_loss(values, labels), logits)
    yield "softmax_loss", differentiated(lambda values: losses.softmax_loss(values, labels), logits)


def modules(batch: int, scratch: Path) -> Calls:
    maps, images = jax.random.normal(jax.random.key(0), (6, 6, batch, 64)), noise(batch, 28, 28, 1)

    def differentiated(module: object, *inputs: jax.Array, **options: bool) -> Callable[[], object]:
        variables = jax.jit(functools.partial(module.init, **options))(jax.random.key(0), *inputs)

        def total(variables: dict, inputs: tuple[jax.Array, ...]) -> jax.Array:
            return jnp.square(jax.tree.leaves(module.apply(variables, *inputs, **options))[0]).sum()

        return functools.partial(jax.jit(jax.grad(total, (0, 1), allow_int=True)), variables, inputs)

    for module in (layers.MaxPool(), layers.PositionAttention(), layers.ChannelAttention(), layers.DualAttention()):
        yield type(module).__name__, differentiated(module, maps)
    yield "ConvBlock", differentiated(layers.ConvBlock(64), maps, train=True)
    yield "PairBlock", differentiated(layers.PairBlock(64, layers.MaxPool()), maps[:, :, :5], maps, train=True)
    for network in (models.CompareNetwork, models.PrototypeNetwork):
        yield network.__name__, differentiated(network(ModelConfig()), images[:5, None], images, train=True)


# What is counted, a small count, and the usual one.
GROUPS = {
    "classifier": (classifier, "`FewShotClassifier('omniglot')`, images", 10, 500),
    "checking": (checking, "`FewShotClassifier(size=56)`, examples and photos", 10, 200),
    "segmenter": (segmenter, "`CoSegmenter`, photos", 2, 20),
    "runs": (runs, "Runs of the compare network, test episodes", 10, 600),
    "losses": (loss_functions, "Losses with gradients, four images a class, batch", 16, 256),
    "modules": (modules, "Layers on 6×6×64 and 5-way networks, with gradients, batch", 10, 100),
}


def measure(calls: Calls) -> dict[str, float]:
    """Milliseconds once compiled: the best of as many calls as fit into a second, after a first."""

    def timed(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        jax.block_until_ready(call())
        return time.perf_counter() - start

    results = {}
    for name, call in calls:
        times = [timed(call)]
        # Beside a call this long, compiling is too little to be worth a second one.
        while times[0] < 20 and sum(times[1:]) < 1 and len(times) < 10:
            times.append(timed(call))
        results[name] = 1e3 * min(times)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=GROUPS, choices=GROUPS)
    parser.add_argument("--count", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.count:
        prepare_process()
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(measure(GROUPS[arguments.only[0]][0](arguments.count, Path(scratch)))))
        return
    common.print_machine()
    common.print_header(["Milliseconds", "Small", "Ten times the usual"])
    for group in arguments.only:
        _, title, small, usual = GROUPS[group]
        counts = small, 10 * usual
        outcomes = [common.run_module("benchmarks.functions", "--only", group, "--count", count) for count in counts]
        common.print_row(f"**{title}**", *(f"**{count:,}**" for count in counts))
        results = [json.loads(outcome.out) for outcome in outcomes]
        for name in results[0]:
            common.print_row(name, *(f"{each[name]:,.{2 * (each[name] < 10)}f}" for each in results))
        common.print_row("Peak GB", *(f"{outcome.peak_gigabytes:.2f}" for outcome in outcomes))


if __name__ == "__main__":
    main()
