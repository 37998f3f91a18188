import numpy as np
import pytest

from fewshot_jax import FewShotClassifier
from fewshot_jax.errors import UserError
from fewshot_jax.inference.embedder import Embedder, Embedding
from tests.helpers import pattern

WIDTH, WAYS, COUNT = 60, 5, 200


class World:
    """Clouds of features in place of images, so that the truth is known. Image n is of the class n // COUNT."""

    def __init__(self, monkeypatch, noise, ways=WAYS):
        rng = np.random.default_rng(0)
        self.labels = np.repeat(np.arange(ways), COUNT)
        centres = rng.normal(size=(ways, WIDTH))
        self.features = np.float32(1 + centres[self.labels] + noise * rng.normal(size=(len(self.labels), WIDTH)))
        monkeypatch.setattr(
            Embedder, "identified", lambda _, rows, __: (Embedding(self.features[rows]), list(map(str, rows)))
        )
        monkeypatch.setattr(Embedder, "stream", lambda _, rows, __: map(Embedding, self.features[rows]))
        monkeypatch.setattr("fewshot_jax.inference.learner.image_identity", str)

    def rows(self, shots, start=0):
        return [label * COUNT + start + shot for label in range(self.labels.max() + 1) for shot in range(shots)]

    def fit(self, rows, labels=None, head="auto"):
        return FewShotClassifier("omniglot", head=head).fit(rows, self.labels[rows] if labels is None else labels)

    def accuracy(self, classifier):
        rows = self.rows(COUNT // 2, COUNT // 2)
        return classifier.score(rows, self.labels[rows])


@pytest.mark.parametrize(
    ("head", "shots", "noise"), [("auto", 5, 3), ("prototype", 5, 3), ("auto", 5, 100), ("auto", 32, 4)]
)
@pytest.mark.slow
def test_the_estimate_is_unbiased_and_its_interval_holds_the_truth(monkeypatch, head, shots, noise):
    world, errors, covered = World(monkeypatch, noise), [], []
    for start in range(0, COUNT // 2 - shots + 1, shots):
        classifier = world.fit(world.rows(shots, start), head=head)
        estimate, truth = classifier.estimate(), world.accuracy(classifier)
        errors.append(estimate.accuracy - truth)
        covered.append(estimate.low <= truth <= estimate.high)
    assert abs(np.mean(errors)) < 0.05 and np.mean(covered) >= 0.85


@pytest.mark.parametrize("shots", [8, pytest.param(32, marks=pytest.mark.slow)])
def test_misfiled_examples_come_first_beside_their_true_class(monkeypatch, shots):
    world = World(monkeypatch, 1)
    labels = world.labels[world.rows(shots)]
    labels[[1, shots]] = 3, 4
    check = world.fit(world.rows(shots), labels).check()
    assert {each[:1] + each[2:4] for each in check.suspects[:2]} == {(1, 3, 0), (shots, 4, 1)}
    assert np.flatnonzero(check.doubts > 0.5).tolist() == [1, shots]
    assert set(check.confusions) == {(3, 0, 1), (4, 1, 1)} and check.guesses == world.labels[world.rows(shots)].tolist()
    assert check.classes[3] == (3, shots + 1, shots / (shots + 1)) and check.classes[0] == (0, shots - 1, 1)


def test_near_copies_are_listed_and_do_not_flatter_the_estimate(monkeypatch):
    world = World(monkeypatch, 100)
    originals, copies = world.rows(4), world.rows(4, 4)
    world.features[copies] = 1.01 * world.features[originals] + 1
    check = world.fit(originals + copies).check()
    assert {each[:2] for each in check.duplicates} == {(row, row + 20) for row in range(20)}
    assert check.estimate == world.fit(originals).estimate() and check.accuracy < 0.5


@pytest.mark.slow
def test_growth_and_the_share_of_strangers_match_what_happens(monkeypatch):
    world = World(monkeypatch, 2.5, ways=10)
    check = world.fit(world.rows(10)).check()
    assert [each.examples for each in check.growth] == [1, 2, 4, 8, 10]
    for shots, accuracy in check.growth[:3]:
        truth = np.mean([world.accuracy(world.fit(world.rows(shots, start))) for start in (0, 4, 8)])
        assert accuracy == pytest.approx(truth, abs=0.1)
    strangers = world.fit(world.rows(10)[:80]).classify(range(8 * COUNT, 10 * COUNT))
    assert check.strangers == pytest.approx(np.mean([each.known for each in strangers]), abs=0.25)


@pytest.mark.parametrize(
    ("rows", "reason"), [([0], "two classes"), ([0, 1], "two classes"), ([0, COUNT], "two examples of a class")]
)
def test_too_few_examples_give_no_estimate_and_say_why(monkeypatch, rows, reason):
    check = World(monkeypatch, 1).fit(rows).check()
    assert check.accuracy is None and reason in str(check.estimate) and not (check.suspects or check.growth)


def test_images_that_the_model_was_trained_on_give_no_estimate(tiny_run, shapes):
    classifier = FewShotClassifier(tiny_run).fit([pattern(0, 0)], [0])
    files = [file for name in classifier.embedder_.stored.trained_on.names[:2] for file in (shapes / name).iterdir()]
    assert "was trained on" in str(classifier.fit(files, [file.parent.name for file in files]).estimate())


def test_suggestions_reach_the_classes_that_a_heap_hides_and_pass_over_copies(monkeypatch):
    world = World(monkeypatch, 1)
    classifier = world.fit(world.rows(3)[:9])
    heap = [*range(100), *range(COUNT, COUNT + 60), *range(3 * COUNT, 3 * COUNT + 8), *range(4 * COUNT, 4 * COUNT + 8)]
    assert {3, 4} <= {world.labels[heap[each.index]] for each in classifier.suggest(heap, 4)}
    assert sorted(each.index for each in classifier.suggest([0, 50, 50, 51], 10)) == [1, 3]


def test_an_unreadable_photo_stops_suggestions_only_if_no_one_takes_the_error(tiny_run):
    classifier, errors = FewShotClassifier(tiny_run).fit([pattern(0, 0), pattern(1, 0)], [0, 1]), []
    heap = ["absent.png", pattern(0, 1)]
    assert [each.index for each in classifier.suggest(heap, on_error=errors.append)] == [1] and len(errors) == 1
    with pytest.raises(UserError, match="absent"):
        classifier.suggest(heap)
