"""The compare module of Relation Net (Sung et al. 2018) and the Robust Compare Network (Yang et al. 2020)."""

from typing import ClassVar, Literal

import flax.linen as nn
import jax.numpy as jnp

from fewshot_jax.config.parts import setting
from fewshot_jax.encoders.base import Features
from fewshot_jax.encoders.convolutional import PooledBlocks
from fewshot_jax.heads.base import Head, Logits, class_means
from fewshot_jax.layers import ConvBlock, PairBlock
from fewshot_jax.losses.episodic import Labels


class CompareHead(PooledBlocks, Head):
    """Two pooled blocks and two dense layers on each pair of a class's map and a query's.

    The paper's compare score is the sigmoid of the logit. It sums a class's shots; here that sum is
    scaled to the shots of training, the only size that the weights have met, so any number will do.
    """

    reads: ClassVar[Literal["maps"]] = "maps"
    pairwise: ClassVar[bool] = True
    needs_training: ClassVar[bool] = True

    hidden: int = setting("model.hidden")
    shots: str = setting("model.shots")
    trained_shots: int = setting("training_episode.shots")

    def fit(self, features: Features, labels: Labels, ways: int, train: bool = False) -> Features:
        return class_means(features, labels, ways) * (self.trained_shots if self.shots == "sum" else 1)

    @nn.compact
    def logits(self, classes: Features, queries: Features, train: bool = False) -> Logits:
        sides = jnp.moveaxis(classes, 0, 2), jnp.moveaxis(queries, 0, 2)
        pairs = PairBlock(self.width, self.pool(), name="block1")(*sides, train)
        maps = pairs.reshape(*pairs.shape[:2], -1, self.width)
        maps = ConvBlock(self.width, pool=self.pool(), name="block2")(maps, train)
        flat = jnp.moveaxis(maps, 2, 0).reshape(maps.shape[2], -1)

        def dense(features: int, name: str) -> nn.Dense:
            small, ones = nn.initializers.normal(0.01), nn.initializers.ones
            return nn.Dense(features, kernel_init=small, bias_init=ones, name=name)

        hidden = nn.relu(dense(self.hidden, "hidden")(flat))
        return dense(1, "output")(hidden).reshape(pairs.shape[2:4])
