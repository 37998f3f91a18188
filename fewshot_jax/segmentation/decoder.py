"""From cues to a mask of patches."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.segmentation.likeness import (
    COLOURS,
    TEMPERATURE,
    Cues,
    Features,
    PerPatch,
    along,
    direction,
    positions,
    regression,
)


class Decoder(nn.Module):
    """Gives a logit for each patch. Each round shares evidence among similar and nearby patches.

    Attributes:
        regress: whether each round also sees how a linear function of the features best fits its guess.
    """

    width: int
    depth: int
    regress: bool = False

    @nn.compact
    def __call__(self, cues: Cues, features: Float[Array, "batch patches channels"]) -> PerPatch:
        places, likeness = jnp.asarray(positions(features.shape[1])), features @ features.mT
        closeness = -jnp.square(places[:, None] - places[None]).sum(-1)[None] / 0.02
        mixers = nn.softmax(likeness / TEMPERATURE), nn.softmax(likeness / (2 * TEMPERATURE) + closeness)
        hidden = nn.gelu(nn.Dense(self.width)(cues))
        for _ in range(self.depth):
            guess = nn.sigmoid(nn.Dense(1)(hidden))
            contrast = along(features, direction(features, guess[..., 0]) - direction(features, 1 - guess[..., 0]))
            context = [hidden, *(mixer @ hidden for mixer in mixers), 4 * contrast[..., None]]
            if self.regress:
                context.append(4 * features @ regression(features, guess) - 2)
            hidden += nn.Dense(self.width)(nn.gelu(nn.Dense(self.width)(jnp.concatenate(context, -1))))
        return nn.Dense(1)(hidden)[..., 0]


class Objectness(nn.Module):
    """A linear guess at whether a patch is part of any object: the only layer that reads the features themselves.

    In training each image loses half of the channels. The decoders then find it as unsure as it is on new subjects.
    """

    @nn.compact
    def __call__(self, features: Features, train: bool) -> PerPatch:
        features = jax.lax.stop_gradient(features[..., :-COLOURS])
        kept = nn.Dropout(0.5, broadcast_dims=(1,))(features, deterministic=not train)
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(3 * kept)[..., 0] - 1
