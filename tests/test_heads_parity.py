"""Each head that EasyFSL has, against it. Ours also get padding and a class with no example, which must not matter."""

import importlib

import numpy as np
import pytest
from scipy.special import softmax

from fewshot_jax.heads.base import PADDING
from fewshot_jax.heads.prototype import PrototypeHead
from tests.test_heads import HEADS, all_logits

pytestmark = pytest.mark.slow

WAYS, WIDTH = 5, 48
EVEN, UNEVEN = [3, 3, 3, 3, 3], [1, 2, 6, 5, 1]
STRONG_TIM = {"cross_entropy_weight": 0.3, "conditional_entropy_weight": 0.5, "marginal_entropy_weight": 2.0}
CASES = [
    *[
        (name, {}, EVEN)
        for name in ("simpleshot", "matching", "finetune", "bd_cspn", "laplacian_shot", "tim", "pt_map")
    ],
    ("simpleshot", {"normalize": "none"}, UNEVEN),
    ("matching", {"normalize": "none", "scale": 1.0}, UNEVEN),
    ("finetune", {"normalize": "none", "scale": 1.0, "steps": 60, "learning_rate": 0.01}, UNEVEN),
    ("bd_cspn", {"normalize": "none"}, UNEVEN),
    ("laplacian_shot", {"normalize": "none", "neighbours": 4, "weight": 0.3, "steps": 5}, UNEVEN),
    ("tim", {"normalize": "none", "scale": 15.0, "steps": 30, "learning_rate": 0.01, **STRONG_TIM}, UNEVEN),
    ("pt_map", {"normalize": "none", "power": 0.7, "scale": 3.0, "steps": 6, "learning_rate": 0.4}, UNEVEN),
]


@pytest.fixture(scope="module")
def peers():
    pytest.importorskip("easyfsl")
    return importlib.import_module("benchmarks.torch_heads")


def episode(seed, shots, positive):
    random = np.random.default_rng(seed)
    centres = 0.1 * random.normal(size=(WAYS, WIDTH)) + 0.1
    labels, truth = np.repeat(range(WAYS), shots), np.repeat(range(WAYS), 8)
    support, queries = (centres[each] + 0.2 * random.normal(size=(len(each), WIDTH)) for each in (labels, truth))
    if positive:
        support, queries = np.abs(support) + 0.01, np.abs(queries) + 0.01
    return support.astype("f4"), labels, queries.astype("f4")


def our_logits(head, support, labels, queries):
    padded = np.concatenate([np.ones((2, WIDTH), "f4"), support]), np.concatenate([[PADDING] * 2, labels + 1])
    return np.asarray(all_logits(head, *padded, queries, WAYS + 1))[:, 1:]


@pytest.mark.parametrize(("name", "settings", "shots"), CASES)
def test_scores_are_easyfsls(peers, name, settings, shots):
    head = HEADS[name](**settings)
    peer = peers.peer_of(name, vars(head), WIDTH)
    for seed in range(5):
        task = episode(seed, shots, positive=name == "pt_map" and head.normalize == "none")
        theirs = peers.scores(peer, head.normalize == "centred_l2", *map(peers.torch.tensor, task)).numpy()
        ours = our_logits(head, *task)
        match name:  # EasyFSL gives probabilities, their logarithms, or cosines.
            case "matching":
                ours, theirs = np.exp(ours), np.exp(theirs)
            case "pt_map":
                ours = softmax(ours, axis=1)
            case "laplacian_shot":
                ours = softmax(ours / head.scale, axis=1)
            case _:
                ours = ours / head.scale
        # EasyFSL ends LaplacianShot's steps once they change little.
        np.testing.assert_allclose(ours, theirs, atol=2e-3 if name == "laplacian_shot" else 1e-4)


def test_prototypes_are_easyfsls(peers):
    task = episode(0, UNEVEN, positive=False)
    peer = peers.peer_of("prototype", {"normalize": "none"}, WIDTH)
    negative_distances = peers.scores(peer, False, *map(peers.torch.tensor, task)).numpy()
    np.testing.assert_allclose(
        our_logits(PrototypeHead(metric="euclidean"), *task), -(negative_distances**2), atol=1e-4
    )
