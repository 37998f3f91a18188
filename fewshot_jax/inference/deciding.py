"""From examples to the rule that answers for an image's features: its class, how sure that is, and if it is known."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fewshot_jax.encoders.base import Block
from fewshot_jax.errors import UserError
from fewshot_jax.heads.auto import AutoState, name_cosines
from fewshot_jax.heads.base import State
from fewshot_jax.inference.embedder import Embedder, Embedding
from fewshot_jax.inference.examples import Examples, rows_of
from fewshot_jax.inference.known import Bars, Likeness, Share
from fewshot_jax.inference.loading import load_model
from fewshot_jax.models import Model, build_network
from fewshot_jax.models.batches import padded
from fewshot_jax.models.untrained import COSINE_SCALE

QUERIES_IN_A_CALL = 32
# An image of a class that has only a name must suit that name better than it suits any of these.
_VAGUE_NAMES = ("something", "an object", "an animal", "food", "a place", "a texture")


class Decision(NamedTuple):
    """The answers for a batch of images."""

    index: Int[Array | np.ndarray, "images"]  # type: ignore[assignment]
    score: Float[Array | np.ndarray, "images"]
    known: Bool[Array | np.ndarray, "images"]
    probabilities: Float[Array | np.ndarray, "images classes"]
    familiarity: Float[Array | np.ndarray, "images"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    """All that a classifier has learned. It can be passed to a compiled function.

    Attributes:
        blocks: of the head's features.
        vague_names: the vectors of names that say nothing, if a class has only a name.
    """

    blocks: tuple[Block, ...] = dataclasses.field(metadata={"static": True})
    model: Model
    state: State
    likeness: Likeness
    vague_names: Float[np.ndarray, "names width"] | None = None
    bars: Bars = Bars()  # noqa: RUF009

    @classmethod
    def fit(cls, embedder: Embedder, examples: Examples) -> Self:
        """Without bars, which a threshold sets and which cost nothing to change."""
        if not len(examples) and examples.name_vectors is None:
            raise UserError("A classifier needs at least one example.")
        model, blocks, ways = embedder.model, blocks_of(embedder.model), len(examples.classes)
        state = model.fit(examples.embedding.features, examples.numbers, ways, examples.name_vectors)
        metric = state.metric if isinstance(state, AutoState) else None
        likeness = Likeness.fit(examples.embedding, examples.numbers, ways, blocks, metric)
        by_name = examples.name_vectors is not None and not likeness.metric.counts.all()
        vague = model.network.encoder.embed_names(_VAGUE_NAMES) if by_name else None
        return cls(blocks, model, state, likeness, vague)

    def with_threshold(self, threshold: Share | float | None, embedder: Embedder) -> Self:
        if not isinstance(threshold, float):
            bars = self.likeness.bars(threshold, unrelated_bars(embedder))
        elif self.model.network.head.pairwise:
            bars = Bars(logit=threshold)
        else:  # Such a head's logits only compare the classes, so the nearest prototype's is taken.
            bars = Bars(cosine=threshold / COSINE_SCALE)
        return dataclasses.replace(self, bars=bars)

    def decisions(self, embedding: Embedding) -> Iterator[Decision]:
        """On the host, in batches of one shape. A transductive head gets all of the images at once."""
        count = len(embedding.features)
        size = count if self.model.network.head.transductive else QUERIES_IN_A_CALL
        for start in range(0, count, size):
            rows = np.arange(start, min(start + size, count))
            decision = jax.device_get(self._on_device.decide(rows_of(embedding, padded(rows, size))))
            yield Decision(*(part[: len(rows)] for part in decision))

    def decide_all(self, embedding: Embedding) -> Decision:
        """The `decisions` for at least one image, joined."""
        return Decision(*map(np.concatenate, zip(*self.decisions(embedding), strict=True)))

    @functools.cached_property
    def _on_device(self) -> Self:
        """Else every call would copy the arrays there again, and compile for each number of held-out examples."""
        return jax.device_put(
            dataclasses.replace(self, likeness=dataclasses.replace(self.likeness, held_out=np.zeros(0)))
        )

    @jax.jit
    def decide(self, embedding: Embedding) -> Decision:
        logits = self.model.logits(self.state, embedding.features)
        has_no_example = self.likeness.metric.counts[None] == 0
        if self.vague_names is None:
            logits = jnp.where(has_no_example, -jnp.inf, logits)
        probabilities, index = jax.nn.softmax(logits), logits.argmax(1)
        familiarity = self.likeness.familiarity(self.bars, embedding, logits.max(1))
        if self.vague_names is not None:
            named, vague = (
                name_cosines(each, embedding.features, self.blocks) for each in (self.state.names, self.vague_names)
            )
            leads = jnp.where(has_no_example, named, -1).max(1) - vague.max(1)
            is_by_name = jnp.where(has_no_example, probabilities, 0).max(1) >= probabilities.max(1)
            familiarity = jnp.where(is_by_name, leads, familiarity)
        return Decision(index, probabilities.max(1), familiarity >= 0, probabilities, familiarity)


def blocks_of(model: Model) -> tuple[Block, ...]:
    """Those that the model's head reads."""
    encoder = model.network.encoder
    return encoder.blocks() if encoder.inner_layers else ()


def unrelated_bars(embedder: Embedder) -> Bars:
    """What the model itself knows of how unlike a class an unrelated image is."""
    stored = embedder.stored
    if embedder.model.network.encoder.is_pretrained:
        stored = load_model(stored.config.model.encoder)
    elif embedder.model.network.head_name == build_network(stored.config).head_name:
        return Bars(logit=stored.threshold)
    if stored.threshold is None or stored.config.model.metric != "cosine":
        return Bars()
    return Bars(cosine=stored.threshold / stored.config.loss.scale)
