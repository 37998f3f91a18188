"""A network whose encoder is adapted to each task along with its head, as in MAML."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.data.tasks import Task
from fewshot_jax.encoders.base import Features, Images, Variables
from fewshot_jax.heads.base import Logits
from fewshot_jax.losses.episodic import Labels
from fewshot_jax.models.network import FewShotNetwork


class Adapted(NamedTuple):
    variables: Variables  # The encoder's weights after the steps, and the examples' statistics under them.
    head: Any


class AdaptingNetwork(FewShotNetwork):
    """Nothing can be embedded before the task is known, so an image's features are the image itself.

    Batch normalisation takes the statistics of the examples, for the queries too, which keeps them
    inductive. Under the published protocol the queries are normalised by their own.
    """

    def embed(self, inputs: Images, train: bool = False) -> Features:
        return inputs

    def fit(self, features: Features, labels: Labels, ways: int, train: bool = False, **evidence: Any) -> Adapted:
        # This makes the weights, and keeps running statistics for any other head that is later put on them.
        width = self._vectors(features, train).shape[1]
        head, stored = self.named_head, dict(self.variables)
        start = head.initial(width, ways)
        weights = {name: each for name, each in self.variables["params"].items() if name != self.head_name}
        # With no batch counted yet, a running average is the next batch's own statistics.
        fresh = jax.tree.map_with_path(
            lambda path, value: jnp.zeros_like(value) if path[-1].key == "batches" else value,
            stored.get("batch_stats", {}),
        )

        def on_examples(weights: Variables) -> tuple[Features, Variables]:
            return self._run({"params": weights, "batch_stats": fresh}, features, batch_statistics=True)

        def logits(both: tuple[Variables, Any]) -> Logits:
            return head.logits(both[1], on_examples(both[0])[0])

        weights, classifier = head.adapted(logits, (weights, start), labels, train)
        return Adapted({"params": weights, **on_examples(weights)[1]}, classifier)

    def logits(self, state: Adapted, queries: Features, train: bool = False) -> Logits:
        return self.named_head.logits(state.head, self._run(state.variables, queries, self.test_statistics)[0])

    def _solve(self, task: Task, train: bool, test_statistics: bool) -> tuple[Logits, Features]:
        return super()._solve(task, train, test_statistics=False)

    @nn.nowrap
    def _run(self, variables: Variables, inputs: Images, batch_statistics: bool) -> Any:
        unbound = self.clone(parent=None, _deep_clone=True)
        return unbound.apply(
            variables, inputs, batch_statistics, method="_vectors", mutable="batch_stats", rngs=jax.random.key(0)
        )

    @nn.nowrap
    def idle_settings(self) -> Mapping[str, str]:
        reason = "the encoder is adapted to each task, so there are no fixed features"
        return {**super().idle_settings(), "model.all_orientations": reason, "triplet.weight": reason}
