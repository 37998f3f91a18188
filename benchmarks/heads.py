"""The heads' speed beside EasyFSL's on given features, and their accuracy on frozen DINOv2 features of CIFAR-FS."""

import argparse
import json
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from benchmarks import common
from benchmarks.common import EXACT
from fewshot_jax.command import prepare_process
from fewshot_jax.config import Config
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.evaluation.episodes import predict_from_tables
from fewshot_jax.evaluation.sampling import Episodes, draw_test_episodes
from fewshot_jax.inference.testing import set_up_evaluation
from fewshot_jax.models import Model

IN_EASYFSL = ("prototype", "simpleshot", "matching", "finetune", "bd_cspn", "laplacian_shot", "tim", "pt_map")
ALL = (*IN_EASYFSL[:3], "ridge", "lda", "logistic", *IN_EASYFSL[3:])
EPISODES = 1000
CLASSES, IMAGES_PER_CLASS, WIDTH = 20, 60, 384


def given_features(head: str) -> tuple[Model, np.ndarray, Episodes]:
    """5-way 5-shot episodes of 75 queries, on made-up classes that overlap about as much as real ones."""
    random = np.random.default_rng(0)
    centres = 0.3 + 0.3 * random.normal(size=(CLASSES, 1, WIDTH))
    features = (centres + random.normal(size=(CLASSES, IMAGES_PER_CLASS, WIDTH))).reshape(-1, WIDTH).astype(np.float32)
    counts = np.full(CLASSES, IMAGES_PER_CLASS)
    names = [str(number) for number in range(CLASSES)]
    classes = ImageSet(features, names, digests=names, starts=np.cumsum(counts) - counts, counts=counts)
    shape = {"ways": 5, "shots": 5, "queries": 15}
    config = Config(method="episodic", head=head, episode=shape, eval={"episodes": EPISODES, "queries": 15})
    return Model.of(config, {}), features, draw_test_episodes(classes, config.test_episode, config.eval)


def time_ours(head: str) -> tuple[np.ndarray, float, float]:
    """The predictions by `evaluate`'s own path, the seconds of the first call, and the mean over 2 s of more."""
    (model, features, episodes), seconds = given_features(head), []
    while sum(seconds[1:]) < 2:
        start = time.perf_counter()
        predictions = predict_from_tables(model, (features, features), episodes)
        seconds.append(time.perf_counter() - start)
    return predictions, seconds[0], float(np.mean(seconds[1:]))


def easyfsl_predictor(head: str, device: str = "cpu") -> Callable[[int], Any]:
    """From the number of an episode of `given_features` to EasyFSL's labels for it."""
    import torch

    from benchmarks import torch_heads

    model, features, episodes = given_features(head)
    settings = {"normalize": "none"} | vars(model.network.head)
    peer, centred = torch_heads.peer_of(head, settings, WIDTH), settings["normalize"] == "centred_l2"
    table = torch.tensor(features, device=device)
    support, labels, queries = (torch.tensor(each, device=device).long() for each in episodes[:3])

    def predict(index: int) -> torch.Tensor:
        return torch_heads.scores(peer, centred, table[support[index]], labels[index], table[queries[index]]).argmax(1)

    return predict


def time_easyfsl(head: str, start_at: float, seconds: float) -> dict[str, object]:
    """Runs episodes on one thread for so many seconds. One such process for each core is EasyFSL at its best."""
    import torch

    torch.set_num_threads(1)
    predict = easyfsl_predictor(head)
    predict(0)
    time.sleep(max(start_at - time.time(), 0))
    start, predictions = time.perf_counter(), []
    while (spent := time.perf_counter() - start) < seconds:
        predictions.append(predict(len(predictions) % EPISODES))
    return {"rate": len(predictions) / spent, "predictions": torch.stack(predictions[:EPISODES]).tolist()}


def speed(heads: list[str]) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    common.print_machine("torch", "easyfsl")
    print(f"Seconds for {EPISODES:,} episodes. EasyFSL's are projected from what it solves in 2 s on each core.\n")
    common.print_header(["Head", "Ours", "Ours, with compilation", "EasyFSL", "Ratio", "Same predictions"])
    for head in heads:
        predictions, first, ours = time_ours(head)
        if head not in IN_EASYFSL:
            common.print_row(f"`{head}`", f"{ours:.3f}", f"{first:.2f}", "", "", "")
            continue
        command = "benchmarks.heads", "easyfsl", head, "--start-at", time.time() + 7
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(common.run_module, *command, **common.TUNED_ALLOCATOR) for _ in range(os.cpu_count())]
        peers = [json.loads(run.result().out) for run in runs]
        theirs, expected = EPISODES / sum(peer["rate"] for peer in peers), peers[0]["predictions"]
        same = f"{(predictions[: len(expected)] == expected).mean():.2%} in {len(expected):,} episodes"
        common.print_row(f"`{head}`", f"{ours:.3f}", f"{first:.2f}", f"{theirs:.2f}", f"**{theirs / ours:.1f}×**", same)


def accuracy(heads: list[str]) -> None:
    print(f"The first {IMAGES_PER_CLASS} images of each test class; {EPISODES:,} 5-way episodes of 75 queries.\n")
    common.print_header(["Head", "Protocol", "1-shot", "5-shot", "1-shot, unbalanced", "5-shot, unbalanced"])
    for head in heads:
        results = []
        for variation in ({}, {"eval.imbalance": 2}):
            for shots in (1, 5):
                shape = {"episode.ways": 5, "episode.shots": shots, "eval.queries": 15, "eval.episodes": EPISODES}
                settings = {"data.source": "cifar_fs", "head": head} | EXACT | shape | variation
                stored, protocol, splits = set_up_evaluation("dinov2-small", settings)
                results.append(protocol.evaluator(splits.test.part(0, IMAGES_PER_CLASS), False)(stored.variables))
        cells = (f"{100 * result.accuracy:.1f} ± {100 * result.episode_ci95:.1f}" for result in results)
        common.print_row(f"`{head}`", results[0].protocol, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["speed", "accuracy", "easyfsl"], help="`speed` runs `easyfsl` itself")
    parser.add_argument("heads", nargs="*", default=list(ALL))
    parser.add_argument("--start-at", type=float, default=0, help="for `easyfsl`: the time at which all cores begin")
    arguments = parser.parse_args()
    prepare_process()
    if arguments.table == "easyfsl":
        print(json.dumps(time_easyfsl(arguments.heads[0], arguments.start_at, seconds=2)))
    else:
        {"speed": speed, "accuracy": accuracy}[arguments.table](arguments.heads)


if __name__ == "__main__":
    main()
