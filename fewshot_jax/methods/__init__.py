"""What the trainer trains. A method brings its network, data, loss and metrics."""

from fewshot_jax.config import Config
from fewshot_jax.config.loading import suggestion
from fewshot_jax.errors import UserError
from fewshot_jax.methods.base import Method
from fewshot_jax.methods.compare import CompareMethod
from fewshot_jax.methods.cosegment import CosegmentMethod
from fewshot_jax.methods.prototype import PrototypeMethod
from fewshot_jax.methods.triplet import TripletMethod

METHODS: dict[str, type[Method]] = {
    "compare": CompareMethod,
    "cosegment": CosegmentMethod,
    "prototype": PrototypeMethod,
    "triplet": TripletMethod,
}


def build_method(config: Config) -> Method:
    if config.method not in METHODS:
        raise UserError(f"There is no method {config.method}.{suggestion(config.method, METHODS)}")
    return METHODS[config.method](config)
