"""A network with its weights: embedding, fitting and scoring, each compiled once for a shape."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from fewshot_jax.config.schema import Config
from fewshot_jax.data.tasks import Task
from fewshot_jax.encoders.base import Features, Images, Variables, infer
from fewshot_jax.errors import UserError
from fewshot_jax.heads.base import Logits, State
from fewshot_jax.losses.episodic import Labels
from fewshot_jax.models.batches import for_device, map_on_devices, padded
from fewshot_jax.models.building import build_network
from fewshot_jax.models.network import ORIENTATIONS, FewShotNetwork

_PIXELS_IN_A_BATCH, _LARGEST_BATCH = 128 * 28 * 28, 256
_NUMBERS_FOR_A_PIXEL = 8
# Arrays of about this many numbers stay in a CPU's cache.
_PAIR_FEATURES_AT_ONCE = 2**21


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """It can be passed to a compiled function, and its methods called there.

    Example:
        >>> model = Model.of(Config(method="prototype"), {})
        >>> state = model.fit(np.float32([[0, 0], [4, 0]]), np.array([0, 1]), ways=2)
        >>> model.logits(state, np.float32([[3, 0]])).tolist()
        [[-9.0, -1.0]]
    """

    network: FewShotNetwork = dataclasses.field(metadata={"static": True})
    variables: Variables

    @classmethod
    def of(cls, config: Config, variables: Variables) -> Self:
        """With the head that the config names, which need not be the one that was trained."""
        network = build_network(config)
        if network.head.needs_training and network.head_name not in variables.get("params", {}):
            raise UserError(f"The head {network.head_name} must be trained, and this model was trained without it.")
        return cls(network, jax.device_put(variables))

    @jax.jit
    def embed(self, inputs: Images | np.ndarray) -> Features:
        """`inputs` are pixels, or what the encoder's backbone gave for them."""
        return self._at_any_batch_size(functools.partial(infer, self.network, self.variables, method="embed"), inputs)

    def embed_rows(
        self,
        inputs: np.ndarray,
        rows: Int[np.ndarray, "count"],
        change: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> Float[np.ndarray, "count *features"]:
        """The features of `change(inputs[rows])`, in batches of one shape and of bounded size."""
        views = ORIENTATIONS if self.network.all_orientations else 1
        # A long vector holds tokens that have fine-tuned blocks still to pass.
        pixels = max(math.prod(inputs.shape[1:-1]), inputs.shape[-1] // _NUMBERS_FOR_A_PIXEL)
        size = min(max(_PIXELS_IN_A_BATCH // (views * pixels), 1), _LARGEST_BATCH)
        size *= for_device(cpu=1, accelerator=16)

        def embed(model: Model, start: int) -> Features:
            return model.embed(change(inputs[padded(rows[start : start + size], size)]))

        return map_on_devices(embed, self, range(0, len(rows), size), threaded=False)[: len(rows)]

    def fit(
        self,
        features: Features | np.ndarray,
        labels: Labels | np.ndarray,
        ways: int,
        names: Float[np.ndarray, "ways width"] | None = None,
    ) -> State:
        """The head's state for these examples. `names` reach only a head that `reads_names`."""
        head = self.network.head
        fit = _compiled_fit if head.compiled else _fit
        return fit(self, features, labels, ways, {"names": names} if head.reads_names else {})

    @jax.jit
    def logits(self, state: State, queries: Features | np.ndarray) -> Logits:
        """Where pairs of maps would be large, a few queries at a time."""
        score = functools.partial(self._with_head, "logits", state)
        # Vectors form no array of pairs, and an export's batch size is a symbol.
        if queries.ndim == 2 or self.network.head.transductive or jax.export.is_symbolic_dim(queries.shape[0]):
            return self._at_any_batch_size(score, queries)
        # Each chunk convolves the classes anew, which would dominate with fewer than eight queries.
        at_once = max(_PAIR_FEATURES_AT_ONCE // sum(leaf.size for leaf in jax.tree.leaves(state)), 8)
        if (chunks := math.ceil(len(queries) / at_once)) == 1:
            return score(queries)
        stacked = padded(jax.numpy.asarray(queries), chunks * math.ceil(len(queries) / chunks)).reshape(
            chunks, -1, *queries.shape[1:]
        )
        logits = jax.lax.map(score, stacked)
        return logits.reshape(-1, logits.shape[-1])[: len(queries)]

    @jax.jit
    def solve(self, task: Task) -> Logits:
        """A whole task at once, as the published protocol needs it. Layers that need a key get a fixed one."""
        return self._with_head("solve", task)[0]

    def _at_any_batch_size(self, function: Callable[[Any], Array], batch: Array | np.ndarray) -> Array:
        """In an export the batch's size is a symbol, which users' code need not allow for: it gets batches of one."""
        if jax.export.is_symbolic_dim(batch.shape[0]) and self.network.has_users_parts:
            return jax.vmap(lambda one: function(one[None])[0])(batch)
        return function(batch)

    def _with_head(self, method: str, *inputs: Any, **options: Any) -> Any:
        """A head that this model was not trained with takes the initial values of any weights of its own."""
        if self.network.head_name in self.variables.get("params", {}) and method != "solve":
            return self.network.apply(self.variables, *inputs, method=method, **options)
        key = jax.random.key(0)
        return self.network.apply(self.variables, *inputs, method=method, mutable=True, rngs=key, **options)[0]


def _fit(model: Model, features: Any, labels: Any, ways: int, evidence: dict[str, Any]) -> State:
    return model._with_head("fit", features, labels, ways, **evidence)


_compiled_fit = jax.jit(_fit, static_argnums=3)
