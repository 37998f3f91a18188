"""Encoders, and the networks that score queries against classes."""

from fewshot_jax.models.compare import CompareModule, CompareNetwork
from fewshot_jax.models.encoders import ConvEncoder
from fewshot_jax.models.network import FewShotNetwork
from fewshot_jax.models.prototype import PrototypeNetwork

__all__ = ["CompareModule", "CompareNetwork", "ConvEncoder", "FewShotNetwork", "PrototypeNetwork"]
