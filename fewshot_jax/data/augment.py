"""Random changes to a training episode, on the device."""

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from fewshot_jax.config.schema import AugmentConfig

Episode = Shaped[Array, "ways images size size channels"]

_ELASTIC_GRID = 4
_LUMA = 0.299, 0.587, 0.114


def augment(key: PRNGKeyArray, images: Episode, config: AugmentConfig, groups: int | None = None) -> Episode:
    """Classes of one group keep one orientation, so that they stay as easy to confuse as they were."""
    orientation_key, mirror_key, warp_key = jax.random.split(key, 3)
    ways = len(images)
    if config.orientation != "none":
        count = 1 if config.orientation == "episode" else groups or ways
        transpose, flip_rows, flip_columns = jax.random.bernoulli(orientation_key, shape=(3, count))
        if config.orientation == "episode":  # An even number of reflections is a rotation.
            flip_columns = transpose ^ flip_rows
        for chosen, reflect in (
            (transpose, lambda x: x.swapaxes(2, 3)),
            (flip_rows, lambda x: x[:, :, ::-1]),
            (flip_columns, lambda x: x[:, :, :, ::-1]),
        ):
            images = _where(jnp.repeat(chosen, ways // count)[:, None], reflect(images), images)
    if config.mirror:
        images = _where(jax.random.bernoulli(mirror_key, shape=images.shape[:2]), images[:, :, :, ::-1], images)
    if config.degrees or config.shift or config.stretch or config.elastic:
        flat = images.reshape(-1, *images.shape[2:]).astype(jnp.float32)
        warped = jax.vmap(lambda key, image: _warp(key, image, config))(jax.random.split(warp_key, len(flat)), flat)
        images = warped.reshape(images.shape)
    if config.colour:
        images = _jitter_colour(jax.random.fold_in(key, 3), images, config.colour)
    return images


def _jitter_colour(key: PRNGKeyArray, images: Episode, strength: float) -> Episode:
    """Scales each image's brightness, contrast and saturation by factors within `strength` of 1."""
    factors = jax.random.uniform(key, (3, *images.shape[:2], 1, 1, 1), minval=1 - strength, maxval=1 + strength)
    colours = images[..., :3] * factors[0]  # Any further channel is a mask.
    grey = (colours @ jnp.array(_LUMA))[..., None]
    middle = grey.mean((2, 3), keepdims=True)
    colours = middle + factors[1] * (grey - middle + factors[2] * (colours - grey))
    return jnp.concatenate([colours.clip(0, 255), images[..., 3:]], -1)


def _where(chosen: Bool[Array, "ways #images"], changed: Episode, images: Episode) -> Episode:
    return jnp.where(chosen[:, :, None, None, None], changed, images)


def _warp(
    key: PRNGKeyArray, image: Float[Array, "size size channels"], config: AugmentConfig
) -> Float[Array, "size size channels"]:
    """A random affine map about the centre plus a smooth displacement. Edges repeat outwards."""
    size, centre = len(image), (len(image) - 1) / 2
    draws = jax.random.uniform(key, (7 + 2 * _ELASTIC_GRID**2,), minval=-1, maxval=1)
    (angle,), stretch, shift, bumps = jnp.split(draws, [1, 5, 7])
    cosine, sine = jnp.cos(jnp.radians(config.degrees) * angle), jnp.sin(jnp.radians(config.degrees) * angle)
    matrix = jnp.array([[cosine, -sine], [sine, cosine]]) + config.stretch * stretch.reshape(2, 2)
    rows, columns = jnp.indices((size, size)) - centre
    offsets = centre + config.shift * size * shift[:, None, None]
    sources = matrix[:, :1, None] * rows[None] + matrix[:, 1:, None] * columns[None] + offsets
    if config.elastic:
        bumps = bumps.reshape(2, _ELASTIC_GRID, _ELASTIC_GRID)
        sources += config.elastic * size * jax.image.resize(bumps, sources.shape, "cubic")
    return jax.vmap(lambda plane: map_coordinates(plane, list(sources), 1, "nearest"), 2, 2)(image)
