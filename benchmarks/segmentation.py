"""The segmenter's masks on groups that it has not seen, through its public interface.

    python -m benchmarks.segmentation runs/fold0 runs/fold1 runs/fold2    # each run on its own test groups
    python -m benchmarks.segmentation coseg --data FOLDER                 # on all groups of a folder in iCoseg's layout

Each photo is scored once in each trial. Its examples are other photos of its group, drawn by a fixed seed.
"""

import argparse
import collections
import time
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from fewshot_jax import CoSegmenter, command
from fewshot_jax.data.coseg import MaskedSet, load_groups
from fewshot_jax.inference.loading import load_model
from fewshot_jax.inference.segmenter import Segmentation
from fewshot_jax.segmentation.masks import mask_scores

TRIALS = {"shared": 0, "one-mask": 1, "five-masks": 5, "one-box": 1}  # With their numbers of examples.
_DRAWS = 5


class Score(NamedTuple):
    group: str
    jaccard: float
    confidence: float
    found: bool


def masks_of(segmenter: CoSegmenter, group: MaskedSet, trial: str) -> Iterator[tuple[int, Segmentation]]:
    """Each row of one group with its result."""
    if not TRIALS[trial]:
        yield from zip(group.rows, segmenter.stream(map(group.photo, group.rows)), strict=True)
        return
    rows = np.random.default_rng(0).permutation(group.rows)
    for scored in np.array_split(rows, min(_DRAWS, len(rows))):
        after = np.roll(rows, -1 - rows.tolist().index(scored[-1]))[: len(rows) - len(scored)]
        shown = (group.mask(row) for row in after[: TRIALS[trial]])
        given = [Image.fromarray(mask).getbbox() if trial == "one-box" else mask for mask in shown]
        examples = [(group.photo(row), each) for row, each in zip(after, given, strict=False)]
        yield from zip(scored, segmenter.stream(map(group.photo, scored), examples), strict=True)


def scores_of(model: str, data: str | None, trial: str, precision: str | None) -> Iterator[Score]:
    config, segmenter = load_model(model).config, CoSegmenter(model, precision)
    splits = load_groups(config.data.model_copy(update={"source": data} if data else {}), config.episode.ways)
    groups = cast(MaskedSet, splits.all if data else splits.test)
    for index, name in enumerate(groups.names):
        for row, result in masks_of(segmenter, groups.select([index]), trial):
            jaccard = mask_scores(result.mask, groups.mask(row))["jaccard"]
            yield Score(name.partition("/")[2], jaccard, result.confidence, result.found)


def report(trial: str, scores: list[Score], seconds: float) -> None:
    _, jaccards, confidences, found = map(np.array, zip(*scores, strict=True))
    poor = jaccards < 0.5
    ranking = f"{roc_auc_score(poor, -confidences):.3f}" if 0 < poor.sum() < len(poor) else "undefined"
    print(
        f"{trial}: Jaccard {jaccards.mean():.3f} over {len(scores)} photos; {(~found).sum()} empty;"
        f" {poor.sum()} under 0.5, ranked with an AUROC of {ranking}; {seconds / len(scores):.2f} core-seconds a photo"
    )
    by_group = collections.defaultdict(list)
    for score in scores:
        by_group[score.group].append(score.jaccard)
    for name in sorted(by_group, key=lambda name: np.mean(by_group[name])):
        print(f"    {np.mean(by_group[name]):.3f}  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--data", help="groups to score in place of each model's test groups")
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--precision", choices=command.PRECISIONS)
    arguments = parser.parse_args()
    command.prepare_process()
    for trial in arguments.trials:
        start = time.process_time()
        scores = [
            score
            for model in arguments.models
            for score in scores_of(model, arguments.data, trial, arguments.precision)
        ]
        report(trial, scores, time.process_time() - start)


if __name__ == "__main__":
    main()
