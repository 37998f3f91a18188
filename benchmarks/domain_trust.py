"""The tables of `benchmarks.domains` that say how well the classifier judges itself and its examples."""

import dataclasses
import functools

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from benchmarks.domain_sets import LOOK_ALIKES, joined
from benchmarks.domain_study import COMPARED, SHOTS, Figures, Study, means, standardised, table
from fewshot_jax.inference.examples import rows_of
from fewshot_jax.inference.suggesting import worth_labelling
from fewshot_jax.inference.suspects import misfiling_doubts


def calibration_error(hits: np.ndarray, scores: np.ndarray) -> float:
    bins = np.minimum(scores * 10, 9).astype(int)
    return np.abs(np.bincount(bins.ravel(), (scores - hits).ravel())).sum() / hits.size


def calibration(study: Study) -> None:
    def measure(classifier: str, shots: int, name: str) -> Figures:
        return {"": calibration_error(*study.outcomes(classifier, name, shots))}

    pairs = [(classifier, shots) for shots in (SHOTS, 1) for classifier in COMPARED]
    table(
        ((f"{shots} a class: {each}", functools.partial(measure, each, shots)) for each, shots in pairs), [LOOK_ALIKES]
    )


def known(study: Study) -> None:
    def measure(classifier: str, shots: int, name: str) -> Figures:
        pool, unrelated, results = study.pool(classifier, name), study.pool(classifier, LOOK_ALIKES), []
        for classes, rng in pool.shuffled_classes(study.draws):
            chosen = rng.permutation(pool.ways)[: (pool.ways + 1) // 2]
            taught = joined([classes[label][:shots] for label in chosen])
            tested = np.setdiff1d(np.arange(len(pool.labels)), taught)
            rule, is_own = pool.fit(pool.selected(taught)), np.isin(pool.labels[tested], chosen)
            if classifier == "prototype":  # As the last release ranked them.
                ranked = pool.answers(rule.with_threshold(0.0, pool.embedder), tested).familiarity
                results.append({"AUROC": roc_auc_score(is_own, ranked)})
                continue
            answers = pool.answers(rule, tested)
            results.append(
                {
                    "AUROC": roc_auc_score(is_own, answers.familiarity),
                    "own photos known": answers.known[is_own].mean(),
                    "strangers known": answers.known[~is_own].mean(),
                    "unrelated photos known": rule.decide_all(unrelated.examples.embedding).known.mean(),
                }
            )
        return means(results)

    table(
        (f"{shots} a class: {each}", functools.partial(measure, each, shots))
        for shots in (SHOTS, 1)
        for each in COMPARED
    )


def estimate(study: Study) -> None:
    def measure(classifier: str, name: str) -> Figures:
        pool, results = study.pool(classifier, name), []
        for taught, tested in pool.draws(SHOTS, study.draws):
            checker = pool.checker(pool.selected(taught))
            truth = np.mean(pool.answers(checker.validation.rule, tested).index == pool.labels[tested])
            guess, low, high, _ = checker.estimate
            results.append({"bias": guess - truth, "in the interval": low <= truth <= high, "its width": high - low})
        return means(results)

    table((each, functools.partial(measure, each)) for each in ("default", "accurate"))


def misfiled(study: Study) -> None:
    from cleanlab.rank import get_label_quality_scores

    def measure(name: str) -> Figures:
        pool, results = study.pool("default", name), []
        for classes, rng in pool.shuffled_classes(study.draws):
            taught = joined([rows[:8] for rows in classes])
            is_wrong = np.isin(taught, [rows[0] for rows in classes])
            labels = (pool.labels[taught] + is_wrong * rng.integers(1, pool.ways, len(taught))) % pool.ways
            examples = dataclasses.replace(pool.selected(taught), labels=pool.examples.classes[labels].tolist())
            doubts = misfiling_doubts(pool.checker(examples).validation)[0]
            points, folds = standardised(pool, taught)[taught], StratifiedKFold(5)
            chances = cross_val_predict(LogisticRegression(alpha=0.1), points, labels, cv=folds, method="predict_proba")
            theirs = roc_auc_score(is_wrong, -get_label_quality_scores(labels, chances))
            results.append({"AUROC": roc_auc_score(is_wrong, doubts), "cleanlab's": theirs})
        return means(results)

    table([("", measure)])


def labelling(study: Study) -> None:
    """A heap whose classes have from 16 photos down to 2. Each round labels as many photos as there are classes."""

    def measure(name: str) -> Figures:
        pool, results = study.pool("default", name), []
        for classes, rng in pool.shuffled_classes(study.draws):
            ends = 1 + rng.permutation(np.geomspace(16, 2, pool.ways).round().astype(int))
            first, heap, tested = (
                joined(each) for each in zip(*map(np.split, classes, [(1, end) for end in ends]), strict=True)
            )
            weights, order = 1 / np.bincount(pool.labels[tested])[pool.labels[tested]], rng.permutation(heap)
            rules = {
                f"{rounds} labels a class at random": pool.fit(
                    pool.selected(joined([first, order[: rounds * pool.ways]]))
                )
                for rounds in (2, 3)
            }
            taught, rule = first, pool.fit(pool.selected(first))
            for rounds in (1, 2, 3):
                left = np.setdiff1d(heap, taught)
                chosen = worth_labelling(rule, pool.selected(taught), rows_of(pool.examples.embedding, left), pool.ways)
                taught = joined([taught, left[[each.index for each in chosen]]])
                rule = rules[f"{rounds} as suggested"] = pool.fit(pool.selected(taught))
            results.append(
                {
                    key: np.average(pool.answers(each, tested).index == pool.labels[tested], weights=weights)
                    for key, each in rules.items()
                }
            )
        return means(results)

    table([("", measure)])
