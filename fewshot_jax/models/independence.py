"""Catching an encoder or a head that claims to be inductive, and lets one image change another's result."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array

from fewshot_jax.config.schema import Config
from fewshot_jax.errors import UserError
from fewshot_jax.layers import plain_forms
from fewshot_jax.models.building import build_network
from fewshot_jax.models.model import Model
from fewshot_jax.models.network import FewShotNetwork

_BATCH, _WAYS = 6, 2
_TOLERANCE = 1e-5  # Of the results' range. Batches of one shape are computed alike, so rounding is far below it.


def refuse_dependence(config: Config) -> None:
    """Tries a user's own parts on random images. The library's own are held to the same by its tests."""
    network = build_network(config)
    if network.has_users_parts:
        with plain_forms():  # Quicker to compile.
            probe(config, network)


def probe(config: Config, network: FewShotNetwork) -> None:
    data, rng = network.encoder.input_format(config.data), np.random.default_rng(0)
    # Of unlike brightness, so that even features that average over the image tell them apart.
    pixels = rng.uniform(0, 255, (3, _BATCH, data.size, data.size, data.channels)) * rng.random((3, _BATCH, 1, 1, 1))
    backbone = network.encoder.backbone()

    def inputs(pixels: np.ndarray) -> Array | np.ndarray:
        return backbone.apply(backbone.variables, pixels) if backbone else pixels

    examples, queries, others = pixels.astype(np.uint8)
    model, labels = _random_model(network, inputs(examples), rng), np.arange(_BATCH) % _WAYS
    if _company_matters(lambda pixels: model.embed(inputs(pixels)), queries, others):
        raise UserError(
            f"The encoder {config.model.encoder} lets one image change another's features, so queries would inform"
            " each other. It gets [batch, height, width, channels], and may use the batch's statistics only while"
            " train is true."
        )
    examples, queries, others = (np.asarray(model.embed(inputs(each))) for each in (examples, queries, others))
    state = model.fit(examples, labels, _WAYS)
    if not network.head.transductive and _company_matters(functools.partial(model.logits, state), queries, others):
        raise UserError(
            f"The head {network.head_name} lets one query change another's scores. If it is meant to, give its"
            " class `transductive = True`, and its results will say so."
        )


def _random_model(network: FewShotNetwork, inputs: Array | np.ndarray, rng: np.random.Generator) -> Model:
    """With every weight off its initial value, since a gate that starts at zero would hide what lies behind it."""

    def run(network: FewShotNetwork, inputs: Array) -> None:
        features = network.embed(inputs)
        if network.head.compiled:
            network.logits(network.fit(features, jax.numpy.arange(_BATCH) % _WAYS, _WAYS), features)

    def moved(weights: np.ndarray) -> np.ndarray:
        return (weights + rng.normal(0, 0.1, weights.shape) * (weights.std() or 1)).astype(weights.dtype)

    variables = jax.device_get(jax.jit(functools.partial(network.init, method=run))(jax.random.key(0), inputs))
    return Model(network, {**variables, "params": jax.tree.map(moved, variables.get("params", {}))})


def _company_matters(function: Callable[[np.ndarray], Array], batch: np.ndarray, others: np.ndarray) -> bool:
    results = np.asarray(function(batch))
    for kept in (0, _BATCH - 1):
        mixed = others.copy()
        mixed[kept] = batch[kept]
        if np.abs(np.asarray(function(mixed))[kept] - results[kept]).max() > _TOLERANCE * np.ptp(results):
            return True
    return False
