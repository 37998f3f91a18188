"""The encoders, heads, objectives and datasets that settings can name.

A name only ever picks from these tables, so no config or stored file can make the library import anything else.
"""

import pkgutil
from collections.abc import Callable, Iterable
from typing import Any

from fewshot_jax.config.spelling import suggestion
from fewshot_jax.errors import UserError

# The library's own are given by their homes, and imported when first used.
Table = dict[str, Any]

ENCODERS: Table = {
    "conv4": "encoders.convolutional:ConvEncoder",
    "conv3": "encoders.convolutional:ThreeStackEncoder",
    "resnet12": "encoders.resnet12:ResNet12Encoder",
    "residual": "encoders.convolutional:ResidualEncoder",
}
HEADS: Table = {
    "auto": "heads.auto:AutoHead",
    "bd_cspn": "heads.bd_cspn:BdCspnHead",
    "compare": "heads.compare:CompareHead",
    "cosine": "heads.prototype:CosineHead",
    "finetune": "heads.finetune:FinetuneHead",
    "laplacian_shot": "heads.laplacian_shot:LaplacianShotHead",
    "lda": "heads.lda:LdaHead",
    "logistic": "heads.logistic:LogisticHead",
    "maml": "heads.maml:MamlHead",
    "matching": "heads.matching:MatchingHead",
    "prototype": "heads.prototype:PrototypeHead",
    "pt_map": "heads.pt_map:PtMapHead",
    "ridge": "heads.ridge:RidgeHead",
    "simpleshot": "heads.simpleshot:SimpleShotHead",
    "tim": "heads.tim:TimHead",
}
OBJECTIVES: Table = {
    "compare": "objectives.compare:CompareObjective",
    "cosegment": "segmentation.objective:CosegmentObjective",
    "episodic": "objectives.episodic:EpisodicObjective",
    "maml": "objectives.episodic:MamlObjective",
    "matching": "objectives.episodic:MatchingObjective",
    "pretrain": "objectives.pretrain:PretrainObjective",
    "prototype": "objectives.prototype:PrototypeObjective",
    "r2d2": "objectives.episodic:R2d2Objective",
    "triplet": "objectives.triplet:TripletObjective",
}
_NETWORKS: Table = {"cosegment": "segmentation.network:CoSegNet"}  # Of methods that bring their own.
DATASETS: dict[str, Callable[[], tuple[Iterable[Any], Iterable[Any]]]] = {}

OWN_FILE_ADVICE = " If it is one of your own, import its file first: commands take --plugin FILE."


def register_encoder[Registered](name: str) -> Callable[[Registered], Registered]:
    """Makes a Flax module the encoder `model.encoder=NAME`, and each of its fields the setting `NAME.field`.

    Args:
        name: a new name, made of letters, digits and underscores.

    Returns:
        A decorator for a module whose `__call__(images, train)` is as `Encoder` describes. It need not subclass that.

    Example:
        >>> import flax.linen as nn
        >>> @register_encoder("linear")
        ... class Linear(nn.Module):
        ...     width: int = 16
        ...     @nn.compact
        ...     def __call__(self, images, train):
        ...         return nn.Dense(self.width)(images.reshape(len(images), -1))
        >>> from fewshot_jax.config import load_config
        >>> load_config("quickstart", {"model.encoder": "linear", "linear.width": 8}).model_extra
        {'linear': {'width': 8}}
    """

    def register(module: Any) -> Any:
        base = _imported("encoders.base:Encoder")
        whole = module if issubclass(module, base) else type(module.__name__, (module, base), {"__module__": __name__})
        whole.__module__ = module.__module__
        _add(ENCODERS, name, whole)
        return module

    return register


def register_head[Registered](name: str) -> Callable[[Registered], Registered]:
    """Makes a subclass of `Head` the head `head=NAME`, and each of its fields the setting `NAME.field`.

    Args:
        name: a new name, made of letters, digits and underscores.

    Returns:
        A class decorator.

    Example:
        >>> from fewshot_jax.heads.prototype import PrototypeHead
        >>> @register_head("sharper")
        ... class Sharper(PrototypeHead):
        ...     factor: float = 2.0
        ...     def logits(self, state, queries, train=False):
        ...         return self.factor * super().logits(state, queries, train)
    """
    return lambda head: _add(HEADS, name, head)


def register_objective[Registered](name: str) -> Callable[[Registered], Registered]:
    """Makes a subclass of `Objective` the method `method=NAME`, and each of its fields the setting `NAME.field`.

    Args:
        name: a new name, made of letters, digits and underscores.

    Returns:
        A class decorator.

    Example:
        >>> from fewshot_jax.objectives.episodic import EpisodicObjective
        >>> @register_objective("decayed")
        ... class Decayed(EpisodicObjective):
        ...     weight: float = 0.01
        ...     def episode_loss(self, logits, features, task):
        ...         return super().episode_loss(logits, features, task) + self.weight * (features**2).mean()
    """
    return lambda objective: _add(OBJECTIVES, name, objective)


def register_dataset[Registered](name: str) -> Callable[[Registered], Registered]:
    """Makes a function the dataset `data.source=NAME`, which is then split as a folder of classes would be.

    Args:
        name: a new name, made of letters, digits and underscores.

    Returns:
        A decorator for a function without arguments that returns images and their labels.

    Example:
        >>> @register_dataset("digits")
        ... def digits():
        ...     from sklearn.datasets import load_digits
        ...     data = load_digits()
        ...     return data.images / 16, data.target
    """
    return lambda load: _add(DATASETS, name, load)


def encoder_class(name: str) -> Any:
    if name in ENCODERS:
        return _imported(ENCODERS[name])
    pretrained = _imported("encoders.pretrained:PretrainedEncoder")
    if pretrained.recognises(name):
        return pretrained
    raise UserError(f"There is no encoder {name}.{suggestion(name, [*ENCODERS, *pretrained.names])}{OWN_FILE_ADVICE}")


def head_class(name: str) -> Any:
    return _looked_up(HEADS, "head", name)


def objective_class(name: str) -> Any:
    return _looked_up(OBJECTIVES, "method", name)


def classes_named(name: str) -> list[Any]:
    """A method, its head and its network may share a name, and with it a section of settings."""
    return [_imported(table[name]) for table in (ENCODERS, HEADS, OBJECTIVES, _NETWORKS) if name in table]


def _looked_up(table: Table, kind: str, name: str) -> Any:
    if name not in table:
        raise UserError(f"There is no {kind} {name}.{suggestion(name, table)}{OWN_FILE_ADVICE}")
    return _imported(table[name])


def _imported(entry: Any) -> Any:
    return pkgutil.resolve_name(f"fewshot_jax.{entry}") if isinstance(entry, str) else entry


def _add[Registered](table: Table, name: str, entry: Registered) -> Registered:
    """One's own may be registered again, as a notebook's cell is run again. The library's may not be replaced."""
    from fewshot_jax.config.schema import Config

    if not (isinstance(name, str) and name.isidentifier()):
        raise UserError(f"{name!r} cannot be registered: a name is made of letters, digits and underscores.")
    if isinstance(table.get(name), str) or name in Config.model_fields:
        raise UserError(f"The name {name} is the library's own. Register yours under another.")
    table[name] = entry
    return entry
