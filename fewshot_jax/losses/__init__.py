"""Pure loss functions, for this library's trainer or any other JAX code."""

from fewshot_jax.losses.adaptive_margin import (
    MarginMemory,
    adaptive_triplet_loss,
    init_margin_memory,
    kl_correction,
    scatter,
    triplet_margins,
)
from fewshot_jax.losses.distances import squared_distances, unit_length
from fewshot_jax.losses.episodic import compare_loss, neighbour_loss, softmax_loss
from fewshot_jax.losses.triplet import Triplets, mine_triplets, triplet_loss

__all__ = [
    "MarginMemory",
    "Triplets",
    "adaptive_triplet_loss",
    "compare_loss",
    "init_margin_memory",
    "kl_correction",
    "mine_triplets",
    "neighbour_loss",
    "scatter",
    "softmax_loss",
    "squared_distances",
    "triplet_loss",
    "triplet_margins",
    "unit_length",
]
