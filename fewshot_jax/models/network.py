"""Images go through an encoder and then a head. Training, tests, the classifier and export all take this path."""

from collections.abc import Mapping
from typing import Any

import chex
import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from fewshot_jax.config.parts import Part, setting, supplied
from fewshot_jax.data.tasks import Task
from fewshot_jax.encoders.base import Encoder, Features, Images
from fewshot_jax.encoders.building import in_unit_range
from fewshot_jax.heads.base import Head, Logits, State
from fewshot_jax.losses.distances import unit_length
from fewshot_jax.losses.episodic import Labels

ORIENTATIONS = 8  # Four rotations, each with its mirror image.


class FewShotNetwork(nn.Module, Part):
    """Any encoder with any head. Its inputs are pixels from 0 to 255, or what a frozen backbone gave for them.

    With `train`, normalisation uses the batch's statistics. Without it, an image's features do not depend
    on the rest of the batch. The head's weights are kept under its name, so another head can take its place.

    Example:
        >>> from fewshot_jax.config import Config
        >>> from fewshot_jax.models import build_network
        >>> network = build_network(Config(method="episodic", head="cosine"))
        >>> type(network.encoder).__name__, type(network.head).__name__
        ('ConvEncoder', 'CosineHead')
    """

    encoder: Encoder = supplied()
    head: Head = supplied()
    head_name: str = setting("head")
    embedding: int | None = setting("model.embedding")
    all_orientations: bool = setting("model.all_orientations")
    test_statistics: bool = setting("transductive")

    def setup(self) -> None:
        blocks = self.encoder.blocks() if self.encoder.inner_layers else ()
        self.named_head = self.head.clone(parent=self, name=self.head_name, blocks=blocks)
        if self.embedding:
            self.project = nn.Dense(self.embedding)

    @property
    def transductive(self) -> bool:
        """Whether a query's scores may depend on the other queries."""
        return self.test_statistics or self.head.transductive

    @property
    def has_users_parts(self) -> bool:
        """Whether the encoder or the head comes from outside the library."""
        parts = getattr(self.encoder, "inner", self.encoder), self.head
        return not all(type(part).__module__.startswith("fewshot_jax.") for part in parts)

    def encode(self, inputs: Images, train: bool = False) -> Features:
        return self.encoder(
            inputs if self.encoder.is_frozen else in_unit_range(inputs, self.encoder.dtype), train=train
        )

    def embed(self, inputs: Images, train: bool = False) -> Features:
        """Features as the head reads them. Vectors are of free length: the adaptive margin reads their norms."""
        if self.head.reads == "maps":
            features = self.encode(inputs, train)
            return features[:, None, None] if features.ndim == 2 else features
        if train or not self.all_orientations:
            return self._vectors(inputs, train)
        # Trained on rotations and mirrors as classes, the network is its own ensemble of eight.
        views = [jnp.rot90(each, turns, (1, 2)) for each in (inputs, inputs[:, ::-1]) for turns in range(4)]
        embeddings = unit_length(self._vectors(jnp.concatenate(views), train))
        return jnp.concatenate(jnp.split(embeddings, ORIENTATIONS), axis=1)

    def _vectors(self, inputs: Images, train: bool) -> Features:
        features = self.encode(inputs, train)
        flat = features.reshape(features.shape[0], -1).astype(jnp.promote_types(features.dtype, jnp.float32))
        return self.project(flat) if self.embedding else flat

    def fit(self, features: Features, labels: Labels, ways: int, train: bool = False, **evidence: Any) -> State:
        return self.named_head.fit(features, labels, ways, train=train, **evidence)

    def logits(self, state: State, queries: Features, train: bool = False) -> Logits:
        return self.named_head.logits(state, queries, train=train)

    def solve(self, task: Task, train: bool = False) -> tuple[Logits, Features]:
        """The queries' logits, and the features of the examples and then the queries.

        With `test_statistics`, the published Omniglot protocol, examples, queries and pairs are three
        batches, each normalised by its own statistics, so the queries inform each other.
        """
        return self._solve(task, train, self.test_statistics)

    def _solve(self, task: Task, train: bool, test_statistics: bool) -> tuple[Logits, Features]:
        if test_statistics:
            features, train = jnp.concatenate([self.embed(task.support, True), self.embed(task.queries, True)]), True
        else:
            features = self.embed(task.inputs, train)
        examples, queries = jnp.split(features, [len(task.support)])
        return self.logits(self.fit(examples, task.support_labels, task.ways, train), queries, train), features

    def __call__(
        self,
        support: Shaped[Array, "ways shots height width channels"],
        queries: Images,
        train: bool = False,
        transductive: bool = False,
    ) -> tuple[Logits, Features]:
        """`solve` for examples that have a row for each class. `transductive` asks for the published protocol."""
        chex.assert_shape(queries, (None, *support.shape[2:]), custom_message="Queries must be as the examples are.")
        unlabelled = jnp.zeros(len(queries), jnp.int32)
        task = Task.of(support, support)._replace(queries=queries, query_labels=unlabelled)
        return self._solve(task, train, transductive or self.test_statistics)

    @nn.nowrap
    def idle_settings(self) -> Mapping[str, str]:
        idle: dict[str, str] = {}
        if self.head.reads == "maps":
            reason = f"the head {self.head_name} compares maps, not vectors"
            idle |= {"model.embedding": reason, "model.all_orientations": reason}
        if self.encoder.is_frozen:
            idle["model.all_orientations"] = "a frozen encoder's features are computed once, from the upright image"
        return idle
