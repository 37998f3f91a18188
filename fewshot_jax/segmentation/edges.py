"""From a mask of patches to a mask of pixels, by the colours of the object and of its ground.

Planes come before rows in this file, so that every step is a matrix product or runs along whole rows.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

Plane = Float[Array, "side side"]
Planes = Float[Array, "planes side side"]

_CELL, _CLUSTERS, _ROUNDS, _WIDTH = 7, 24, 3, 16
_COLOUR_REACHES = (1.0, 2.5, 8.0)  # In cells.
_NEIGHBOURS = (1, 3)  # In pixels.


class EdgeNetwork(nn.Module):
    """Each round learns the colours on both sides of the present mask, and moves each pixel's logit by them.

    Like the decoders, it sees how pixels compare with each other and never what colour they are.
    """

    @nn.compact
    def __call__(
        self, coverage: Float[Array, "batch grid grid"], pixels: Shaped[Array, "batch size size 3"]
    ) -> list[Float[Array, "batch size size"]]:
        """The logits after each round."""
        (batch, size), side = pixels.shape[:2], -(-pixels.shape[1] // _CELL) * _CELL
        colours = opponent_colours(jax.image.resize(pixels / 255, (batch, side, side, 3), "linear"))
        members = jax.vmap(_colour_clusters)(colours)
        weights = jax.vmap(functools.partial(neighbour_weights, reaches=_NEIGHBOURS))(colours)
        first = _logit(jax.image.resize(coverage, (batch, side, side), "cubic"))
        rounds = [first]
        for _ in range(_ROUNDS):
            logits = jax.lax.stop_gradient(rounds[-1])  # Each round learns alone, so no cue needs a gradient.
            cues = jax.vmap(_cues, out_axes=1)(first, logits, colours, members, weights)
            hidden = cues.reshape(len(cues), -1)
            for _ in range(2):
                hidden = nn.relu(nn.Einsum((len(hidden), _WIDTH), "cp,co->op")(hidden))
            step = nn.Einsum((_WIDTH, 1), "cp,co->op", kernel_init=nn.initializers.zeros)(hidden)
            rounds.append(logits + 3 * step.reshape(first.shape))
        return [jax.image.resize(logits, (batch, size, size), "linear") for logits in rounds[1:]]


def opponent_colours(rgb: Float[Array, "*batch side side 3"]) -> Float[Array, "*batch 3 side side"]:
    """Lightness and two opponent colours. A shadow changes the first far more than the others."""
    red, green, blue = jnp.moveaxis(rgb, -1, 0)
    return jnp.stack([(red + green + blue) / 3, red - green, (red + green) / 2 - blue], -3)


def _cues(first: Plane, logits: Plane, colours: Planes, members: Array, weights: Planes) -> Planes:
    mask = nn.sigmoid(logits)
    spread = spread_once(weights, _NEIGHBOURS, mask)
    shares = jnp.stack([mask, spread, blur(spread, 0.8), blur(mask, 2.0)])
    by_colour = _logit(_share_among_like_colours(mask, members))
    cues = [jnp.stack([first, logits]) / 3, 4 * shares - 2, by_colour / 2, _between(mask, colours)]
    return jnp.concatenate(cues)


def _logit(share: Array) -> Array:
    share = share.clip(0.003, 0.997)
    return jnp.log(share / (1 - share))


def _gaussian(old: int, new: int, reach: float) -> Float[np.ndarray, "new old"]:
    """Blurs by a standard deviation of `reach` old samples, and resamples."""
    distances = ((np.arange(new) + 0.5) * old / new - 0.5)[:, None] - np.arange(old)
    weights = np.exp(-0.5 * (distances / reach) ** 2) * (np.abs(distances) < 5 * reach)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def blur(planes: Array, reach: float, side: int | None = None) -> Array:
    """A Gaussian blur of square planes, resampled to `side` if that is given."""
    matrix = _gaussian(planes.shape[-1], side or planes.shape[-1], reach)
    return jnp.einsum("ih,...hw,jw->...ij", matrix, planes, matrix)


def _neighbours(planes: Array, reaches: tuple[int, ...]) -> list[Array]:
    side, margin = planes.shape[-1], max(reaches)
    padded = jnp.pad(planes, [(0, 0)] * (planes.ndim - 2) + [(margin, margin)] * 2, mode="edge")
    starts = [(margin + i * r, margin + j * r) for r in reaches for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
    return [padded[..., top : top + side, left : left + side] for top, left in starts]


def neighbour_weights(colours: Planes, reaches: tuple[int, ...]) -> Planes:
    """How much each pixel heeds its eight neighbours at each reach (Araslanov and Roth 2020)."""
    # XLA sums over a leading axis slowly on a CPU, so planes are added one by one, and means are products.
    differences = jnp.stack([sum(jnp.abs(each - colours)) / 3 for each in _neighbours(colours, reaches)])
    mean = functools.partial(jnp.tensordot, jnp.full((1, len(differences)), 1 / len(differences)), axes=1)
    # Relative to the local contrast, so that faint edges count where there are no strong ones.
    weights = jnp.exp(-differences / (0.15 * mean(differences) + 1e-3))
    return weights / (len(weights) * mean(weights))


def spread_once(weights: Planes, reaches: tuple[int, ...], mask: Plane) -> Plane:
    """Each pixel takes the mean of its neighbours of like colour."""
    return functools.reduce(jnp.add, map(jnp.multiply, weights, _neighbours(mask, reaches)))


def _by_cell(planes: Planes) -> Float[Array, "cells cells planes pixels"]:
    cells = planes.shape[-1] // _CELL
    return planes.reshape(-1, cells, _CELL, cells, _CELL).transpose(1, 3, 0, 2, 4).reshape(cells, cells, -1, _CELL**2)


def _colour_clusters(colours: Planes) -> Float[Array, "cells cells pixels clusters"]:
    """Each pixel's share in the clusters of k-means, started from far-apart colours so that rare ones get their own."""
    sample = colours[:, 1::4, 1::4].reshape(3, -1).T

    def distances(centres: Array) -> Array:
        return jnp.square(sample[None] - centres[:, None]).sum(-1)

    def furthest(nearest: Array, _: None) -> tuple[Array, Array]:
        centre = sample[nearest.argmax()]
        return jnp.minimum(nearest, distances(centre[None])[0]), centre

    def recentre(_: int, centres: Array) -> Array:
        members = nn.one_hot(distances(centres).argmin(0), _CLUSTERS, axis=0)
        return (members @ sample + 1e-3 * centres) / (members.sum(1, keepdims=True) + 1e-3)

    centres = jax.lax.scan(furthest, distances(sample.mean(0)[None])[0], length=_CLUSTERS)[1]
    centres = jax.lax.fori_loop(0, 3, recentre, centres)
    softness, cells = distances(centres).min(0).mean() + 2e-5, _by_cell(colours).mT
    return nn.softmax((2 * cells @ centres.T - jnp.square(centres).sum(1)[None, None, None]) / softness)


def _share_among_like_colours(mask: Plane, members: Float[Array, "cells cells pixels clusters"]) -> Planes:
    """At each reach: the object's share of the nearby pixels of this colour, and then of all nearby pixels."""
    side, cells = len(mask), len(members)
    sums = jnp.moveaxis(_by_cell(jnp.stack([mask, jnp.ones_like(mask)])) @ members, (2, 3), (0, 1))
    blurred = jnp.stack([blur(sums, reach) for reach in _COLOUR_REACHES], 1)
    shares = jnp.moveaxis(blurred[0] / (blurred[1] + 1e-6), (0, 1), (2, 3)) @ members.mT
    shares = shares.reshape(cells, cells, -1, _CELL, _CELL).transpose(2, 0, 3, 1, 4).reshape(-1, side, side)
    overall = jnp.stack([blur(sums[0].sum(0) / _CELL**2, reach, side) for reach in _COLOUR_REACHES])
    return jnp.concatenate([shares, overall])


def _between(mask: Plane, colours: Planes) -> Planes:
    """Where each pixel's colour lies between the nearby means of ground and object, and how far apart those are."""
    side = len(mask)
    share, weighted, mean = (blur(each, 3.5, side // 4) for each in (mask[None], mask[None] * colours, colours))
    inside, outside = (weighted + 0.01 * mean) / (share + 0.01), (1.01 * mean - weighted) / (1.01 - share)
    contrast = jnp.square(inside - outside).sum(0, keepdims=True)
    slopes = (inside - outside) / (contrast + 1e-3)
    offset = (slopes * (inside + outside) / 2).sum(0, keepdims=True)
    planes = blur(jnp.concatenate([slopes, offset, jnp.sqrt(contrast)]), 0.6, side)
    return jnp.stack([2 * (sum(planes[:3] * colours) - planes[3]).clip(-1.5, 1.5), 4 * planes[4]])
