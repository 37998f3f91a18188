"""Embedding texts with a checkpoint's text tower, which is loaded only for those that the cache lacks."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import Float

from fewshot_jax.console import track
from fewshot_jax.data.cache import stamp
from fewshot_jax.encoders.cache import FeatureCache
from fewshot_jax.encoders.checkpoints import load_text_tower
from fewshot_jax.encoders.families import TOKEN_TABLE
from fewshot_jax.encoders.hub import CONFIG_FILE, TOKENIZER_FILE, Source, required_file, weight_files
from fewshot_jax.errors import UserError
from fewshot_jax.threads import map_ahead

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_PROMPT = "this is a photo of {}."
_DEFAULT_PADDING = 1  # As in the configs of SigLIP and CLIP. SigLIP 2's tokenizer names its own.


def embed_class_names(source: Source, names: Sequence[str]) -> Float[np.ndarray, "names width"]:
    """Each name as a caption, with the underscores and hyphens of a folder's name read as spaces."""
    return embed_texts(source, [_PROMPT.format(re.sub("[_-]+", " ", name)) for name in names])


def embed_texts(source: Source, texts: Sequence[str]) -> Float[np.ndarray, "texts width"]:
    """Each text's unit vector, in the space of the vision tower's summary. The towers were trained in lower case."""
    files = [*(required_file(source, file) for file in (CONFIG_FILE, TOKENIZER_FILE)), *weight_files(source)]
    cache = FeatureCache(["text", stamp(files)])
    # A file's name may hold bytes that are no text.
    contents = [text.lower().encode(errors="replace") for text in texts]
    vectors = {content: cache.get(np.frombuffer(content, np.uint8)) for content in contents}
    if missing := [content for content, vector in vectors.items() if vector is None]:
        for content, vector in zip(missing, _compute(source, [each.decode() for each in missing]), strict=True):
            cache.put(np.frombuffer(content, np.uint8), vector)
            vectors[content] = vector
    return np.array([vectors[content] for content in contents])


def _compute(source: Source, texts: Sequence[str]) -> Iterator[np.ndarray]:
    tower, variables, tensors = load_text_tower(source)
    encodings, apply = _tokenizer(source, tower.length).encode_batch(texts), jax.jit(tower.apply)
    if max(max(encoding.ids) for encoding in encodings) >= tensors.shape(TOKEN_TABLE)[0]:
        raise UserError(f"The {TOKENIZER_FILE} of {source} is another model's: it has tokens that the weights lack.")

    def embed(index: int) -> np.ndarray:
        tokens, length = tensors.rows(TOKEN_TABLE, encodings[index].ids), sum(encodings[index].attention_mask)
        vector = np.asarray(apply(variables, tokens[None], np.array([length])))[0]
        return vector / np.linalg.norm(vector)

    return track(map_ahead(embed, range(len(texts))), len(texts), "Reading class names")


def _tokenizer(source: Source, length: int) -> "Tokenizer":
    from tokenizers import Tokenizer

    file = required_file(source, TOKENIZER_FILE)
    try:
        tokenizer = Tokenizer.from_file(str(file))
    except Exception as error:  # The library raises nothing narrower.
        raise UserError(f"The checkpoint {source} is damaged: its {TOKENIZER_FILE} cannot be read ({error}).") from None
    tokenizer.encode_special_tokens = True  # A class called <eos> is text like any other.
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length, pad_id=(tokenizer.padding or {}).get("pad_id", _DEFAULT_PADDING))
    return tokenizer
