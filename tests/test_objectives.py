"""The standard methods: that each learns, and MAML against PyTorch."""

import jax
import numpy as np
import pytest

from fewshot_jax.config import Config, updated
from fewshot_jax.config.schema import AugmentConfig
from fewshot_jax.data.augment import augment
from fewshot_jax.data.tasks import Task
from fewshot_jax.inference.testing import evaluate
from fewshot_jax.models import build_network
from fewshot_jax.objectives.base import build_objective
from fewshot_jax.training import train
from tests.helpers import randomised, read_log, tiny_config


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"method": "matching"},
        {"method": "r2d2"},
        {"method": "maml"},
        {"method": "maml", "maml.first_order": True},
        {"method": "maml", "maml.head_only": True},
        {"method": "pretrain", "model.encoder": "resnet12", "data.channels": 3, "augment.colour": 0.2},
    ],
    ids=str,
)
def test_each_method_lowers_its_loss_and_leaves_features_for_any_head(shapes, tmp_path, settings):
    small = {"model.width": 8, "train.steps": 150, "train.validate_every": 150, "train.checkpoint_every": 150}
    result = train(tiny_config(shapes, settings | small), tmp_path)
    first, *_, last = (line["loss"] for line in read_log(tmp_path)[1:])
    assert last < 0.7 * first and result.accuracy > 0.7 and result.protocol == "inductive"
    assert evaluate(tmp_path, {"head": "cosine"}).accuracy > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("first_order", [False, True])
def test_mamls_gradient_agrees_with_pytorchs(first_order):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    functional, rng = torch.nn.functional, np.random.default_rng(0)
    sizes = {"model.width": 8, "model.pooling": "plain", "model.attention": False, "episode.ways": 3}
    config = updated(Config(), {"method": "maml", "maml.steps": 2, "maml.first_order": first_order} | sizes)
    task = Task.of(*rng.integers(0, 256, (2, 3, 2, 20, 20, 1), np.uint8))
    objective, key = build_objective(config), jax.random.key(0)
    variables = randomised(jax.jit(objective.init)(key, task))
    ours = jax.jit(jax.grad(lambda params: objective.loss(variables | {"params": params}, task, key)[0]))
    leaves, tree = jax.tree.flatten(variables["params"])

    def run(weights, images, statistics=None):
        """Logits, and the statistics that normalised each block: these images' own unless some are given."""
        params, used = jax.tree.unflatten(tree, weights), []
        maps = torch.tensor(np.asarray(images)).permute(0, 3, 1, 2).double() / 127.5 - 1
        for index in range(4):
            block = params["encoder"][f"block{index + 1}"]
            maps = functional.conv2d(maps, block["kernel"].permute(3, 2, 0, 1), padding=index // 2)
            used.append(statistics[index] if statistics else torch.var_mean(maps, (0, 2, 3), False, keepdim=True))
            scale, bias = (block["norm"][name][:, None, None] for name in ("scale", "bias"))
            maps = ((maps - used[-1][1]) / (used[-1][0] + 1e-5).sqrt() * scale + bias).relu()
            maps = functional.max_pool2d(maps, 2) if index < 2 else maps
        flat = maps.permute(0, 2, 3, 1).flatten(1)
        return flat @ params["maml"]["kernel"] * (64 / flat.shape[1]) ** 0.5 + params["maml"]["bias"], used

    weights = start = [torch.tensor(leaf).double().requires_grad_() for leaf in leaves]
    labels = torch.arange(3).repeat_interleave(2)
    for _ in range(2):
        loss = functional.cross_entropy(run(weights, task.support)[0], labels)
        slopes = torch.autograd.grad(loss, weights, create_graph=not first_order)
        weights = [weight - 0.4 * slope for weight, slope in zip(weights, slopes, strict=True)]
    loss = functional.cross_entropy(run(weights, task.queries, run(weights, task.support)[1])[0], labels)
    for actual, expected in zip(
        jax.tree.leaves(ours(variables["params"])), torch.autograd.grad(loss, start), strict=True
    ):
        assert np.abs(actual - expected.numpy()).max() < 2e-3 * expected.abs().max()


def test_resnet12_has_the_published_widths_and_number_of_weights():
    network = build_network(updated(Config(), {"method": "prototype", "model.encoder": "resnet12", "data.channels": 3}))
    images = np.zeros((2, 1, 84, 84, 3), np.uint8)
    (_, features), variables = jax.eval_shape(network.init_with_output, jax.random.key(0), images, images[0])
    assert features.shape == (3, 640) and sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == 12_424_320


def test_colour_jitter_spans_its_range_and_keeps_grey_grey_and_masks_whole():
    episode = np.broadcast_to(np.uint8([100, 100, 100, 7]), (1, 300, 2, 2, 4))
    changed = np.asarray(jax.jit(augment, static_argnums=2)(jax.random.key(0), episode, AugmentConfig(colour=0.4)))
    assert np.ptp(changed[..., :3], axis=-1).max() < 1e-3 and (changed[..., 3] == 7).all()
    assert 60 <= changed[..., 0].min() < 65 and 135 < changed[..., 0].max() <= 140
