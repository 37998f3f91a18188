"""A classifier as one safetensors file: its examples' features, its model, and what the default head has learned."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewshot_jax.errors import UserError
from fewshot_jax.heads.auto import AutoState
from fewshot_jax.heads.auto_metric import Metric
from fewshot_jax.inference import labels as label_codec
from fewshot_jax.inference.deciding import Rule, blocks_of
from fewshot_jax.inference.embedder import ENCODING, Embedder, Embedding
from fewshot_jax.inference.examples import Examples
from fewshot_jax.inference.known import Bars, Likeness, unbiased_blocks
from fewshot_jax.inference.loading import with_moved_weights
from fewshot_jax.storage.models import StoredModel, read_tensors, write_tensors


class Contents(NamedTuple):
    """A fitted classifier. `parameters` are those of `FewShotClassifier` that the rest was made with."""

    parameters: dict[str, Any]
    embedder: Embedder
    examples: Examples
    rule: Rule


def write_classifier(path: Path, contents: Contents, overwrite: bool) -> None:
    """Pretrained weights are only named, and no text tower is needed to read it."""
    parameters, embedder, examples, rule = contents
    header = {
        "model": embedder.stored.header(),
        "backbone": embedder.model.network.encoder.fingerprint(),
        "head": embedder.config.head,
        "parameters": parameters,
        "labels": label_codec.to_json(examples.labels),
        "declared": label_codec.to_json(list(examples.declared)),
        "named": label_codec.to_json(list(examples.names)),
        "paths": examples.paths,
        "identities": examples.identities,
        "bars": [None if bar is None else float(bar) for bar in rule.bars],
    }
    likeness = {name: getattr(rule.likeness, name) for name in ("expected", "prototypes", "held_out")}
    tensors = {"model": embedder.stored.variables, "likeness": likeness, "vague_names": rule.vague_names}
    tensors |= examples.embedding._asdict() | {"names": np.array(list(examples.names.values()), np.float32)}
    # The other heads are fitted again on loading, which is quick and has nothing to choose.
    if isinstance(rule.state, AutoState):
        tensors["state"] = rule.state._asdict() | {"metric": rule.state.metric._asdict()}
    if not (isinstance(rule.state, AutoState) and rule.state.metric is rule.likeness.metric):
        likeness["metric"] = rule.likeness.metric._asdict()
    write_tensors(
        path, "classifier", header, {key: each for key, each in tensors.items() if each is not None}, overwrite
    )


def read_classifier(path: Path, weights: str | Path | None) -> Contents:
    """Of any format. `weights` says where the pretrained ones have moved."""
    header, tensors = read_tensors(path, "classifier")
    try:
        return _from_parts(header, tensors, weights)
    except KeyError as error:
        raise UserError(f"{path} is damaged: it lacks {error}.") from None


def _from_parts(header: dict[str, Any], tensors: dict[str, Any], weights: str | Path | None) -> Contents:
    parameters = dict.fromkeys(("head", *ENCODING)) | header["parameters"]
    stored = StoredModel.from_parts(header["model"] | {"backbone": header["backbone"]}, tensors.get("model", {}))
    if weights is not None:
        stored = with_moved_weights(stored, weights)
        parameters |= {} if stored.steps else {"model": str(weights)}
    embedder = Embedder(stored, head=header.get("head"), **{name: parameters[name] for name in ENCODING})
    if "bars" not in header:
        return _from_format_2(parameters, embedder, header, tensors["features"])

    embedding, blocks = Embedding(tensors["features"], tensors.get("untrained")), blocks_of(embedder.model)
    labels, declared, named = (label_codec.from_json(header[key]) for key in ("labels", "declared", "named"))
    names = dict(zip(named, tensors["names"], strict=True))
    examples = Examples(embedding, labels, header["paths"], header["identities"], declared, names)
    likeness, state = tensors["likeness"], tensors.get("state")
    if state:
        state = AutoState(**state | {"metric": Metric(**state["metric"])})
    else:
        state = embedder.model.fit(embedding.features, examples.numbers, len(examples.classes), examples.name_vectors)
    metric = Metric(**likeness["metric"]) if "metric" in likeness else state.metric
    likeness = Likeness(
        unbiased_blocks(embedding, blocks), embedding.untrained is not None, **likeness | {"metric": metric}
    )
    rule = Rule(blocks, embedder.model, state, likeness, tensors.get("vague_names"), Bars(*header["bars"]))
    return Contents(parameters, embedder, examples, rule)


def _from_format_2(
    parameters: dict[str, Any], embedder: Embedder, header: dict[str, Any], features: np.ndarray
) -> Contents:
    """Formats 1 and 2 held no identities and no untrained features, and judged `known` by the head's best logit."""
    labels = label_codec.from_json(header["labels"])
    examples = Examples(Embedding(features), labels, header["paths"], [None] * len(labels))
    rule = dataclasses.replace(Rule.fit(embedder, examples), bars=Bars(logit=header["threshold"]))
    threshold = None if parameters["threshold"] is None else header["threshold"]
    parameters |= {"threshold": threshold, "head": embedder.model.network.head_name}
    return Contents(parameters, embedder, examples, rule)
