"""Agreement with PyTorch and with published weights."""

import jax
import numpy as np
import pytest

from fewshot_jax.config.schema import ModelConfig
from fewshot_jax.layers import plain_forms
from fewshot_jax.losses import compare_loss, mine_triplets, triplet_loss
from fewshot_jax.models import CompareNetwork

pytestmark = pytest.mark.slow

BLOCKS = [("encoder", f"block{number}") for number in (1, 2, 3, 4)] + [("compare", "block1"), ("compare", "block2")]
# With these, pixels reach the first convolution unchanged.
RAW_INPUT = {"pixel_mean": 0, "pixel_std": 1 / 255}


def from_torch(tensors, blocks, hidden, output, attention=None):
    """Parameters or their gradients, and stored statistics where `tensors` has them, in our layout."""
    params, statistics = {"encoder": {}, "compare": {}}, {"encoder": {}, "compare": {}}
    for (part, name), prefix in zip(BLOCKS, blocks, strict=True):
        norm = {"scale": tensors[f"{prefix}.1.weight"], "bias": tensors[f"{prefix}.1.bias"]}
        params[part][name] = {"kernel": tensors[f"{prefix}.0.weight"].transpose(2, 3, 1, 0), "norm": norm}
        if f"{prefix}.1.running_mean" in tensors:
            mean = tensors[f"{prefix}.1.running_mean"] - tensors.get(f"{prefix}.0.bias", 0)
            stored = {"mean": mean, "variance": tensors[f"{prefix}.1.running_var"], "batches": 0.0}
            statistics[part][name] = {"norm": stored}
    channels_last = tensors[f"{hidden}.weight"].reshape(8, 64, -1).transpose(2, 1, 0).reshape(-1, 8)
    params["compare"]["hidden"] = {"kernel": channels_last, "bias": tensors[f"{hidden}.bias"]}
    params["compare"]["output"] = {"kernel": tensors[f"{output}.weight"].T, "bias": tensors[f"{output}.bias"]}
    if attention:
        kernel, bias = tensors[f"{attention}.project.weight"][:, :, 0, 0].T, tensors[f"{attention}.project.bias"]
        params["encoder"]["attention"] = {
            "position": {"gate": tensors[f"{attention}.alpha"], "project": {"kernel": kernel, "bias": bias}},
            "channel": {"gate": tensors[f"{attention}.beta"]},
        }
    return {"params": params, "batch_stats": statistics}


def from_peer(tensors):
    blocks = [f"embed.{index}" for index in range(4)] + ["compare.0", "compare.1"]
    arrays = {name: tensor.detach().numpy().copy() for name, tensor in tensors}
    return from_torch(arrays, blocks, "compare.3", "compare.5", "embed.4")


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch")


@pytest.fixture
def peer(torch):
    from benchmarks.torch_rcn import RobustCompareNetwork

    torch.manual_seed(0)
    network = RobustCompareNetwork()
    with torch.no_grad():
        network.embed[4].alpha.fill_(0.7), network.embed[4].beta.fill_(-0.4)
        network.compare[5].weight.mul_(10)
        for _ in range(20):
            network(torch.rand(25, 1, 28, 28), 5, 2)
    return network


def ours(images):
    channels_last = images.numpy().transpose(0, 2, 3, 1)
    return channels_last[:10].reshape(5, 2, 28, 28, 1), channels_last[10:]


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("train", [False, True])
def test_scores_agree_with_the_peer(torch, peer, train, plain):
    images, network = torch.rand(25, 1, 28, 28), CompareNetwork(ModelConfig(**RAW_INPUT), shots=2)
    variables = from_peer(peer.state_dict().items())
    expected = peer.train(train)(images, 5, 2).detach().numpy()
    with plain_forms(plain):
        logits, _ = jax.jit(network.apply, static_argnames="train")(variables, *ours(images), train=train)
    assert np.ptp(expected) > 0.05
    np.testing.assert_allclose(jax.nn.sigmoid(logits), expected, rtol=0, atol=1e-4)


def test_gradients_agree_with_the_peer_in_float64(torch, peer):
    images, labels = torch.rand(25, 1, 28, 28, dtype=torch.float64), np.arange(5).repeat(3)
    variables = from_peer(peer.double().state_dict().items())
    torch.nn.functional.smooth_l1_loss(peer(images, 5, 2), torch.eye(5).double()[labels]).backward()
    expected = from_peer((name, each.grad) for name, each in peer.named_parameters())["params"]

    def loss(params):
        network = CompareNetwork(ModelConfig(**RAW_INPUT), dtype=np.float64, shots=2)
        return compare_loss(network.apply(variables | {"params": params}, *ours(images), train=True)[0], labels)

    with jax.enable_x64():
        gradients = jax.device_get(jax.jit(jax.grad(loss))(variables["params"]))
    for actual, wanted in zip(jax.tree.leaves(gradients), jax.tree.leaves(expected), strict=True):
        assert np.abs(actual - wanted).max() < 1e-6 * np.abs(wanted).max()


@pytest.mark.parametrize(("table", "transductive"), [("stored", False), ("batch", True)])
def test_relation_net_reproduces_its_authors_scores(real_data, table, transductive):
    stored = dict(np.load(real_data("omniglot/relation_net_5way_1shot.npz")))
    blocks = [f"encoder.layer{number}" for number in (1, 2, 3, 4)] + ["relation.layer1", "relation.layer2"]
    variables = from_torch(stored, blocks, "relation.fc1", "relation.fc2")
    network = CompareNetwork(ModelConfig(pooling="plain", attention=False, **RAW_INPUT))
    inputs = stored["support"][..., None], stored["query"][..., None]
    logits, _ = jax.jit(network.apply, static_argnames="transductive")(variables, *inputs, transductive=transductive)
    np.testing.assert_allclose(jax.nn.sigmoid(logits), stored[f"scores_{table}_statistics"], rtol=0, atol=1e-4)


def test_the_triplet_loss_agrees_with_pytorch_metric_learning(torch):
    pytest.importorskip("pytorch_metric_learning", reason="needs pytorch-metric-learning")
    from benchmarks.torch_triplet import every_triplet_loss

    torch.manual_seed(0)
    embeddings, labels = torch.randn(40, 8), torch.arange(40) % 7
    actual = triplet_loss(mine_triplets(embeddings.numpy(), labels.numpy()), 0.2)
    assert actual == pytest.approx(every_triplet_loss()(embeddings, labels).item(), rel=1e-5)
