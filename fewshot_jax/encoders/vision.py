"""The vision tower of DINOv2 (Oquab et al. 2023), with registers (Darcet et al. 2024), SigLIP 2 and CLIP."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from fewshot_jax.encoders.base import Variables, infer
from fewshot_jax.encoders.transformer import AttentionPool, Layout, Tokens, TransformerBlock, Weights

Pixels = Shaped[Array, "batch height width 3"]  # From 0 to 255.
Summary = Float[Array, "batch features"]
Patches = Float[Array, "batch rows columns width"]
Kept = Int[Array, "batch kept"] | None  # The patches that become tokens, numbered row by row, if not all do.
Colour = tuple[float, float, float]


class View(NamedTuple):
    """What a tower sees in each image, whatever its family."""

    summary: Summary
    patches: Patches
    attention: Float[Array, "batch heads rows columns"]  # Where the summary looked last.
    layers: tuple[Patches, ...]  # The patches after the blocks that were asked for.


class PatchEmbedding(nn.Module):
    """From pixels to tokens: any class token and registers, and then the patches, row by row.

    Attributes:
        patch: a patch's side in pixels.
        grid: the patches along a side of the images that it was trained on.
        leading: how many tokens come before the patches.
        antialias: whether the positions are smoothed when they are fitted to another grid.
        norm_epsilon: that of a norm before the first block, if there is one.
    """

    width: int
    patch: int
    grid: int
    leading: int
    mean: Colour
    deviation: Colour
    antialias: bool = False
    norm_epsilon: float | None = None

    @nn.compact
    def __call__(self, pixels: Pixels, kept: Kept = None) -> Tokens:
        batch, rows, columns = pixels.shape[0], pixels.shape[1] // self.patch, pixels.shape[2] // self.patch
        mean, deviation = np.tile(np.array([self.mean, self.deviation], np.float32), self.patch**2)[:, None, None]
        patches = cut_into_patches(pixels, self.patch)
        patches = patches if kept is None else jax.vmap(operator.getitem)(patches, kept)
        tokens = nn.Dense(self.width, name="patches")((patches / 255 - mean) / deviation)

        positions = self.param("positions", nn.initializers.zeros, (self.grid, self.grid, self.width))
        if self.antialias:
            positions = jax.image.resize(positions, (rows, columns, self.width), "bicubic")
        elif (rows, columns) != (self.grid, self.grid):
            positions = jnp.tensordot(_bicubic(self.grid, rows), positions, 1)
            positions = _bicubic(self.grid, columns)[None] @ positions
        positions = jnp.reshape(positions, (-1, self.width))
        tokens += positions[None] if kept is None else positions[kept]

        if self.leading:
            leading = self.param("leading", nn.initializers.zeros, (self.leading, self.width))
            tokens = jnp.concatenate([jnp.broadcast_to(leading, (batch, *leading.shape)), tokens], 1)
        return nn.LayerNorm(self.norm_epsilon, name="norm")(tokens) if self.norm_epsilon else tokens


class VisionTower(nn.Module):
    """A vision transformer. Its summary is the class token or, where there is none, an attention pool.

    Attributes:
        projection: the width that the summary is projected to, if it is.
    """

    layout: Layout
    embedding: PatchEmbedding
    projection: int | None = None

    @property
    def patch(self) -> int:
        return self.embedding.patch

    @property
    def summary_width(self) -> int:
        return self.projection or self.layout.width

    def setup(self) -> None:
        self.blocks = [TransformerBlock(self.layout) for _ in range(self.layout.depth)]
        self.norm = nn.LayerNorm(self.layout.epsilon)
        self.pool = None if self.embedding.leading else AttentionPool(self.layout)
        self.project = nn.Dense(self.projection, use_bias=False) if self.projection else None

    def describe(self, pixels: Pixels, layers: Sequence[int] = ()) -> View:
        """The summary and the patches, and the patches after each block in `layers`, which count from 1."""
        states, weights = self._run(self.embedding(pixels), 0, first_token_only=False)
        summary, weights = self._summarise(states[-1], weights)
        last, *inner = (self.norm(self.on_grid(states[layer], pixels)) for layer in (-1, *layers))
        attention = self.on_grid(weights[:, :, 0].mT, pixels).transpose(0, 3, 1, 2)
        return View(summary, last, attention, tuple(inner))

    def tokens(self, pixels: Pixels, kept: Kept = None) -> Tokens:
        return self.embedding(pixels, kept)

    def finish(self, tokens: Tokens, done: int = 0) -> tuple[Summary, list[Tokens]]:
        """The summary of tokens that have passed `done` blocks, and what went into each later block.

        Where the class token is the summary, this spares most of the last block.
        """
        states, weights = self._run(tokens, done, first_token_only=self.pool is None)
        return self._summarise(states[-1], weights)[0], states[:-1]

    @nn.nowrap
    def params_after(self, params: Variables, done: int) -> Variables:
        """Those that `finish` reads."""
        earlier = {"embedding", *(f"blocks_{index}" for index in range(done))}
        return {name: each for name, each in params.items() if name not in earlier}

    @nn.nowrap
    def on_grid(self, tokens: Tokens, pixels: Pixels) -> Patches:
        """The patches among the tokens of these pixels, each in its place."""
        batch, height, width, _ = pixels.shape
        return tokens[:, self.embedding.leading :].reshape(batch, height // self.patch, width // self.patch, -1)

    def _run(self, tokens: Tokens, done: int, first_token_only: bool) -> tuple[list[Tokens], Weights]:
        states = [tokens]
        for block in self.blocks[done:]:
            is_short = first_token_only and block is self.blocks[-1]
            if self.is_initializing():
                tokens, weights = block(tokens, is_short)
            else:
                tokens, weights = _run_block(self.layout, is_short, block.variables, tokens)
            states.append(tokens)
        return states, weights

    def _summarise(self, tokens: Tokens, weights: Weights) -> tuple[Summary, Weights]:
        if self.pool:
            summary, weights = self.pool(self.norm(tokens))
        else:
            summary = self.norm(tokens[:, :1])
        return self.project(summary[:, 0]) if self.project else summary[:, 0], weights


def cut_into_patches(pixels: Pixels, patch: int) -> Shaped[Array, "batch patches patch*patch*3"]:
    """Row by row. Pixels that fill no whole patch are left out."""
    batch, rows, columns = pixels.shape[0], pixels.shape[1] // patch, pixels.shape[2] // patch
    whole = pixels[:, : rows * patch, : columns * patch].reshape(batch, rows, patch, columns, patch * 3)
    return whole.swapaxes(2, 3).reshape(batch, rows * columns, -1)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run_block(layout: Layout, first_token_only: bool, variables: Variables, tokens: Tokens) -> tuple[Tokens, Weights]:
    """A function of its own, so that a tower's blocks are traced once between them."""
    return infer(TransformerBlock(layout, parent=None), variables, tokens, first_token_only)


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Keys' kernel with a = -0.75 and repeated edges, as PyTorch has it without antialiasing. JAX's has a = -0.5."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x, a = np.abs(taps - centres[:, None]), -0.75
    weights = np.where(x <= 1, (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x**3 - 5 * x**2 + 8 * x - 4))
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix
