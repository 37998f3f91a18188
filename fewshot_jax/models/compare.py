"""The Robust Compare Network. With plain pooling and no attention it is Relation Net."""

import flax.linen as nn
import jax.numpy as jnp

from fewshot_jax.config.schema import ModelConfig
from fewshot_jax.layers import ConvBlock, PairBlock
from fewshot_jax.layers.forms import Maps
from fewshot_jax.models.encoders import pooling
from fewshot_jax.models.network import Features, FewShotNetwork, Logits


class CompareModule(nn.Module):
    """Two pooled blocks and two dense layers on each pair of a class's map and a query's.

    The paper's compare score is the sigmoid of the logit returned.
    """

    config: ModelConfig

    @nn.compact
    def __call__(self, classes: Maps, queries: Maps, train: bool) -> Logits:
        width, pool = self.config.width, pooling(self.config)
        pairs = PairBlock(width, pool, name="block1")(classes, queries, train)
        maps = ConvBlock(width, pool=pool, name="block2")(pairs.reshape(*pairs.shape[:2], -1, width), train)
        flat = jnp.moveaxis(maps, 2, 0).reshape(maps.shape[2], -1)

        def dense(features: int, name: str) -> nn.Dense:
            small, ones = nn.initializers.normal(0.01), nn.initializers.ones
            return nn.Dense(features, kernel_init=small, bias_init=ones, name=name)

        hidden = nn.relu(dense(self.config.hidden, "hidden")(flat))
        return dense(1, "output")(hidden).reshape(pairs.shape[2:4])


class CompareNetwork(FewShotNetwork):
    def setup(self) -> None:
        super().setup()
        self.compare = CompareModule(self.config)

    def score(self, classes: Features, queries: Features, train: bool = False) -> Logits:
        return self.compare(jnp.moveaxis(classes, 0, 2), jnp.moveaxis(queries, 0, 2), train)
