"""An encoder and a head joined into a network, and a network with its weights."""

from fewshot_jax.models.building import build_network
from fewshot_jax.models.model import Model
from fewshot_jax.models.network import FewShotNetwork
from fewshot_jax.models.papers import CompareNetwork, PrototypeNetwork

__all__ = ["CompareNetwork", "FewShotNetwork", "Model", "PrototypeNetwork", "build_network"]
