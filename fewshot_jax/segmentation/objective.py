"""CoSegNet's loss: masks, triplets and decisions together."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from fewshot_jax.config.parts import setting
from fewshot_jax.config.schema import Config, TripletConfig
from fewshot_jax.data.augment import Episode
from fewshot_jax.data.tasks import Task
from fewshot_jax.encoders.base import Variables
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.protocols import Protocol
from fewshot_jax.losses.distances import Embeddings
from fewshot_jax.losses.episodic import Scalar
from fewshot_jax.objectives import triplet_term
from fewshot_jax.objectives.base import Figures, Objective
from fewshot_jax.segmentation.distractors import CROWDED, unusual_targets, with_distractors
from fewshot_jax.segmentation.likeness import PerPatch
from fewshot_jax.segmentation.matching import Marked, match
from fewshot_jax.segmentation.network import CoSegNet, build_cosegnet
from fewshot_jax.segmentation.patches import BACKBONE_CUES, CloseUps
from fewshot_jax.segmentation.protocol import MaskProtocol
from fewshot_jax.segmentation.windows import WHOLE


class CosegmentObjective(Objective):
    """An episode is `ways` groups of different subjects. Each image's last channel is its mask, from 0 to 255."""

    default_head: ClassVar[None] = None
    default_input: ClassVar[Mapping[str, Any]] = {"channels": 3, "pad": False}  # Masks are stretched with their photos.
    protocol: ClassVar[type[Protocol]] = MaskProtocol

    triplet: TripletConfig = setting("triplet")

    @classmethod
    def build_network(cls, config: Config, dtype: Any) -> CoSegNet:
        return build_cosegnet(config, dtype)

    @property
    def figure_names(self) -> tuple[str, ...]:
        examples = ("example_loss",) if self.network.examples else ()
        close_up = ("close_up_loss", "edge_loss") if self.network.close_up else ()
        return ("mask_loss", "decision_loss", *examples, *close_up, *triplet_term.figure_names(self.triplet))

    def check(self, config: Config) -> None:
        shape = config.training_episode
        if shape.ways < 4 or shape.groups != shape.ways or config.data.split != "shuffled":
            raise UserError("Co-segmentation splits by subject, and trains on at least 4 ways in as many groups.")

    def check_progress(self, figures: Mapping[str, float]) -> None:
        triplet_term.refuse_collapse(figures)

    def idle_settings(self) -> Mapping[str, str]:
        return {**super().idle_settings(), **triplet_term.idle_settings(self.triplet, self.triplet.weight)}

    def init(self, key: PRNGKeyArray, task: Task) -> Variables:
        variables = self.network.init(key, _by_group(task), key, method=_losses)
        return dict(variables) | triplet_term.init_state(len(task.labels))

    def loss(self, variables: Variables, task: Task, key: PRNGKeyArray) -> tuple[Scalar, Variables, Figures]:
        episode, triplet_key, dropout_key = _by_group(task), jax.random.fold_in(key, 2), jax.random.fold_in(key, 3)
        (losses, embeddings), state = self.network.apply(
            variables, episode, key, method=_losses, mutable=["batch_stats"], rngs={"dropout": dropout_key}
        )
        labels = jnp.arange(task.ways).repeat(episode.shape[1])
        term, memory, figures = triplet_term.triplet_term(
            self.triplet, variables, embeddings, labels, task.ways, triplet_key
        )
        return sum(losses.values()) + self.triplet.weight * term, dict(state) | memory, figures | losses


def _losses(network: CoSegNet, episode: Episode, key: PRNGKeyArray) -> tuple[Figures, Embeddings]:
    """All losses but the triplets', and the embeddings for that."""
    (ways, each), reader, close = episode.shape[:2], network.reader(), None
    if network.close_up and reader:
        close, channels = reader.unpack_close_up(episode[:, -1])
        episode = episode[..., channels:]
    inputs, objects, targets = with_distractors(
        key, episode, BACKBONE_CUES if reader else 0, bool(reader and network.appearance), network.examples
    )
    images = network.describe(inputs, train=True)
    own = Marked(images, network.mark(images))
    objects, targets = (_coverage(masks, images.saliency.shape[1]) for masks in (objects, targets))

    logits, decisions = _meet(network, own, own, ways, given=False)
    clear = np.flatnonzero((np.arange(ways).repeat(each) != CROWDED) | (not network.examples))
    losses = {"mask_loss": _mask_loss(logits[clear], targets[clear]) + _mask_loss(images.saliency, objects)}
    losses["decision_loss"] = _decision_loss(decisions)
    if images.objectness is not None:
        losses["mask_loss"] += _cross_entropy(images.objectness, objects)

    first, is_ground = logits[each - 1 :: each], jnp.zeros(ways, bool)
    if network.examples:
        unusual, ground, part = unusual_targets(jax.random.fold_in(key, 4), images.features[:each], targets[:each])
        wanted = targets.at[:each].set(unusual)
        guided, decisions = _meet(network, own, Marked(images, network.mark(images, wanted)), ways, given=True)
        # Another group's photo may well hold the same kind of ground.
        counted = jnp.ones((2, ways, each)).at[1, 2].set(~ground).reshape(2, -1)
        losses["example_loss"] = _mask_loss(guided, wanted) + _decision_loss(decisions, counted)
        # Two groups' close-ups start from an example's mask, but a part has no mask of pixels.
        from_example = (jnp.arange(ways) == CROWDED).at[0].set(~part)
        first = jnp.where(from_example[:, None], guided[each - 1 :: each], first)
        is_ground = is_ground.at[0].set(ground)

    if network.close_up:
        if close is None:  # An encoder that is being trained has no features to keep, so its window is the whole.
            last, windows = episode[:, -1].astype(jnp.float32), jnp.array([WHOLE] * ways)
            close = CloseUps(images.features[each - 1 :: each], windows, last[..., :3], last[..., 3] / 255)
        # The close-ups are of each group's last image, and hold nothing that was pasted.
        first = jax.lax.stop_gradient(jax.nn.sigmoid(first)) * (objects - targets < 0.05)[each - 1 :: each]
        losses |= _close_up_losses(network, first, close, is_ground, jax.random.fold_in(key, 5))
    return losses, own.marking.embedding


def _meet(
    network: CoSegNet, images: Marked, partners: Marked, ways: int, given: bool
) -> tuple[PerPatch, Float[Array, "2 batch"]]:
    """Mask logits from each image's own group, and decision logits for one of that and for one of another."""

    def meet(rows: np.ndarray) -> tuple[Array, Array]:
        return jax.vmap(match)(images, jax.tree.map(lambda part: part[rows.ravel()], partners))

    order = np.arange(len(images.marking.mask)).reshape(ways, -1)
    matches, same = zip(*(meet(np.roll(order, shift, 1)) for shift in range(1, order.shape[1])), strict=True)
    # Distractors come from the next group, so negatives are two groups away and hold none of each other.
    _, different = meet(np.roll(order, (2, 1), (0, 1)))
    logits = network.segment(images.image, jnp.stack(matches).mean(0), given)
    return logits, network.decide(jnp.stack([same[0], different]), given)


def _close_up_losses(
    network: CoSegNet, first: PerPatch, close: CloseUps, is_ground: Bool[Array, "batch"], key: PRNGKeyArray
) -> Figures:
    logits, objectness = network.look_closer(first, close.windows, close.appearance, train=True)
    grid, size = round(logits.shape[1] ** 0.5), close.masks.shape[1]
    patch = -(-size // grid)
    masked = jnp.concatenate([close.pixels, close.masks[..., None]], -1)
    masked = jax.image.resize(masked, (len(masked), grid * patch, grid * patch, 4), "linear")
    objects = masked[..., 3].reshape(-1, grid, patch, grid, patch).mean((2, 4)).reshape(logits.shape)
    loss = _mask_loss(logits, jnp.where(is_ground[:, None], 1 - objects, objects)) + _cross_entropy(objectness, objects)

    def about_an_edge(key: Array, coverage: Array, masked: Array) -> tuple[Array, Array]:
        """A quarter of the window: pixels cost the most, and those far from an edge teach little."""
        half, centre = -(-grid // 2), jax.random.categorical(key, jnp.log(coverage * (1 - coverage) + 1e-6))
        top, left = ((place - half // 2).clip(0, grid - half) for place in jnp.divmod(centre, grid))
        return (
            jax.lax.dynamic_slice(coverage.reshape(grid, grid), (top, left), (half, half)),
            jax.lax.dynamic_slice(masked, (top * patch, left * patch, 0), (half * patch, half * patch, 4)),
        )

    coverage = jax.lax.stop_gradient(jax.nn.sigmoid(logits))
    coverage, masked = jax.vmap(about_an_edge)(jax.random.split(key, len(masked)), coverage, masked)
    masks = jnp.where(is_ground[:, None, None], 1 - masked[..., 3], masked[..., 3]).reshape(len(masked), -1)
    rounds = [_mask_loss(each.reshape(masks.shape), masks) for each in network.draw_edges(coverage, masked[..., :3])]
    return {"close_up_loss": loss, "edge_loss": jnp.stack(rounds).mean()}


def _by_group(task: Task) -> Episode:
    return jnp.concatenate([part.reshape(task.ways, -1, *part.shape[1:]) for part in (task.support, task.queries)], 1)


def _coverage(masks: Float[Array, "batch side side"], patches: int) -> PerPatch:
    """The object's share of each cell of a map that need not divide the image."""
    grid = round(patches**0.5)
    return jax.image.resize(masks, (len(masks), grid, grid), "linear").reshape(-1, patches)


def _cross_entropy(logits: Array, targets: Array) -> Scalar:
    return optax.sigmoid_binary_cross_entropy(logits, targets).mean()


def _decision_loss(logits: Float[Array, "2 batch"], weights: Array | float = 1.0) -> Scalar:
    return (weights * optax.sigmoid_binary_cross_entropy(logits, jnp.array([[1.0], [0.0]]))).mean()


def _mask_loss(logits: Float[Array, "batch places"], targets: Float[Array, "batch places"]) -> Scalar:
    """Cross-entropy, plus one minus the soft Jaccard index so that small objects count."""
    predicted = jax.nn.sigmoid(logits)
    jaccard = (jnp.minimum(predicted, targets).sum(1) + 0.1) / (jnp.maximum(predicted, targets).sum(1) + 0.1)
    return _cross_entropy(logits, targets) + 1 - jaccard.mean()
