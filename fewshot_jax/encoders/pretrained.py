"""The encoder over one pretrained transformer, or several side by side, with what may be trained on top."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fewshot_jax.config.parts import setting
from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.cache import digest
from fewshot_jax.encoders import hub
from fewshot_jax.encoders.base import Backbone, Block, Encoder, Features, Images, Variables, infer
from fewshot_jax.encoders.checkpoints import Checkpoint, load_checkpoint
from fewshot_jax.encoders.frozen_pass import VERSION, FrozenPass, inner_layers, on_one_scale
from fewshot_jax.encoders.precision import arithmetic, at_precision
from fewshot_jax.encoders.texts import embed_class_names
from fewshot_jax.encoders.vision import Summary
from fewshot_jax.errors import UserError

# The summaries of unrelated photos mostly stay under these cosines. The second was measured on SigLIP 2.
_UNRELATED_WITH_DINOV2, _UNRELATED_WITH_CAPTIONS = 0.3, 0.72


class PretrainedEncoder(Encoder):
    """Its summary is the checkpoints' summaries, joined, through `depth` residual layers that start as the identity.

    Attributes:
        checkpoint: a checkpoint's name or folder, or several with `+` between them.
        frozen: False trains the whole towers, from the pixels. Otherwise they are the `backbone`.
        tuned_blocks: how many of each tower's last blocks are trained, as copies, on the backbone's tokens.
        precision: of the backbone's large products.
        patch_share: of each image's patches, which the backbone sees.

    Example:
        >>> PretrainedEncoder(checkpoint="dinov2-small+siglip2-base", tuned_blocks=1).is_frozen
        True
    """

    names: ClassVar[tuple[str, ...]] = tuple(hub.PINNED)

    checkpoint: str = setting("model.encoder")
    frozen: bool | None = setting("model.frozen")
    tuned_blocks: int = setting("model.tuned_blocks")
    precision: str = setting("model.precision")
    patch_share: float = setting("model.patch_share")
    width: int = setting("model.width")
    depth: int = setting("model.depth")
    size: int = setting("data.size")

    @nn.compact
    def __call__(self, inputs: Images, train: bool = False) -> Features:
        if not self.is_frozen:
            inputs = 255 * inputs
        summary = self._tuned_summary(inputs) if self._tunes_towers else self.untrained(inputs)
        summary = summary.astype(self.dtype)
        for number in range(1, self.depth + 1):
            hidden = nn.gelu(nn.Dense(self.width, dtype=self.dtype, name=f"down{number}")(summary))
            up = nn.Dense(summary.shape[-1], kernel_init=nn.initializers.zeros, dtype=self.dtype, name=f"up{number}")
            summary += up(hidden)
        if not self.inner_layers:
            return summary
        return jnp.concatenate([summary] * self._has_weights + self._split_blocks(inputs), 1)

    @classmethod
    def recognises(cls, name: str) -> bool:
        """A path counts even if nothing is there, since a stored model's checkpoint may have moved."""
        return all(
            each in hub.PINNED or Path(each).name != each or hub.is_checkpoint_folder(each)
            for each in hub.split_names(name)
        )

    @classmethod
    def default_input(cls, name: str) -> dict[str, Any]:
        return {"size": min(map(hub.usual_size, hub.split_names(name))), "channels": 3, "pad": True}

    @classmethod
    def locate(cls, name: str) -> str:
        return hub.JOINER.join(map(hub.lasting_name, hub.split_names(name)))

    @classmethod
    def unrelated_cosine(cls, name: str) -> float:
        """The cosine between two summaries below which their photos have nothing to do with each other."""
        is_dinov2 = [hub.is_dinov2(each) for each in hub.split_names(name)]
        return float(np.where(is_dinov2, _UNRELATED_WITH_DINOV2, _UNRELATED_WITH_CAPTIONS).mean())

    @property
    def is_frozen(self) -> bool:
        return self.frozen is not False

    @property
    def is_pretrained(self) -> bool:
        return True

    @nn.nowrap
    def idle_settings(self) -> Mapping[str, str]:
        idle = {} if self.depth else {"model.width": "model.depth=0 adds no layer to the pretrained encoder"}
        idle |= {"model.patch_share": "blocks that are trained see all patches"} if self._tunes_towers else {}
        unfrozen = dict.fromkeys(("model.tuned_blocks", "model.precision"), "model.frozen=false trains all blocks")
        return idle if self.is_frozen else idle | unfrozen

    @nn.nowrap
    def input_format(self, data: DataConfig) -> DataConfig:
        towers = [each.module for each in self._checkpoints()]
        if data.size % (step := math.lcm(*(tower.patch for tower in towers))):
            raise UserError(f"{self.checkpoint} needs a size that is a multiple of {step}, not {data.size}.")
        if self.tuned_blocks > (depth := min(tower.layout.depth for tower in towers)):
            raise UserError(f"model.tuned_blocks={self.tuned_blocks} is more than the {depth} of {self.checkpoint}.")
        return data.model_copy(update={"channels": 3})

    @nn.nowrap
    def backbone(self) -> Backbone | None:
        return self._backbone(self.tuned_blocks) if self.is_frozen else None

    @nn.nowrap
    def fingerprint(self) -> str:
        first, *others = (each.fingerprint for each in self._checkpoints())
        return digest([first, *others]) if others else first

    @nn.nowrap
    def blocks(self) -> tuple[Block, ...]:
        untrained = self._untrained_blocks()
        trained = Block("trained", sum(block.width for block in untrained if block.is_summary), is_trained=True)
        return (trained, *untrained) if self._has_weights else untrained

    @nn.nowrap
    def untrained(self, inputs: Images) -> Features:
        blocks = zip(self._untrained_blocks(), self._split_blocks(inputs), strict=True)
        return jnp.concatenate([values for block, values in blocks if block.is_summary], 1)

    @nn.nowrap
    def embed_names(self, names: Sequence[str]) -> Float[np.ndarray, "names width"] | None:
        sources = [each.source for each in self._checkpoints() if each.has_text]
        return embed_class_names(sources[0], names) if sources else None

    @property
    def _tunes_towers(self) -> bool:
        return bool(self.tuned_blocks) or not self.is_frozen

    @property
    def _has_weights(self) -> bool:
        return self._tunes_towers or bool(self.depth)

    @nn.nowrap
    def _checkpoints(self) -> list[Checkpoint]:
        return [load_checkpoint(name) for name in hub.split_names(self.checkpoint)]

    @nn.nowrap
    def _backbone(self, tuned_blocks: int) -> Backbone:
        checkpoints = self._checkpoints()
        share = 1.0 if self._tunes_towers else self.patch_share
        apply = FrozenPass(tuple(each.module for each in checkpoints), tuned_blocks, share)
        precision, products = self.precision, arithmetic(self.precision)

        def load() -> Variables:
            return {str(index): at_precision(each, precision) for index, each in enumerate(checkpoints)}

        recipe = VERSION, list(map(inner_layers, apply.towers)), tuned_blocks, share, products
        return Backbone(apply, load, self.fingerprint(), repr(recipe), products.on_onnx_runtime)

    @nn.nowrap
    def _untrained_blocks(self) -> tuple[Block, ...]:
        blocks: list[Block] = []
        for number, checkpoint in enumerate(self._checkpoints(), 1):
            tower, matches_names = checkpoint.module, checkpoint.has_text and not any(b.matches_names for b in blocks)
            blocks.append(Block(f"tower {number}", tower.summary_width, matches_names=matches_names))
            blocks += [
                Block(f"tower {number}, {statistic} after block {layer}", tower.layout.width, is_summary=False)
                for layer, statistic in inner_layers(tower)
            ]
        return tuple(blocks)

    @nn.nowrap
    def _split_blocks(self, inputs: Images) -> list[Array]:
        """The untrained blocks, from the backbone's vector or, where there is no backbone, from the pixels."""
        if not self.is_frozen:
            backbone = self._backbone(tuned_blocks=0)
            inputs = backbone.apply(backbone.variables, _in_colour(inputs))
        return jnp.split(inputs, np.cumsum([block.width for block in self._untrained_blocks()]), 1)[:-1]

    def _tuned_summary(self, inputs: Images) -> Summary:
        summaries, start = [], sum(block.width for block in self._untrained_blocks())
        for number, checkpoint in enumerate(self._checkpoints(), 1):
            tower, params = checkpoint.module, checkpoint.variables["params"]
            done = tower.layout.depth - self.tuned_blocks if self.is_frozen else 0
            if self.is_frozen:
                params = tower.params_after(params, done)
            tuned: Variables = {"params": self.param(f"tower{number}", lambda _, params=params: params)}
            if self.is_frozen:
                shape = tower.embedding.leading + (self.size // tower.patch) ** 2, tower.layout.width
                tokens = inputs[:, start : start + math.prod(shape)].reshape(inputs.shape[0], *shape)
                start += math.prod(shape)
            else:
                tokens = infer(tower, tuned, _in_colour(inputs), method="tokens")
            tuned, tokens = jax.tree.map(lambda array: array.astype(self.dtype), (tuned, tokens))
            summaries.append(infer(tower, tuned, tokens, done, method="finish")[0])
        return jnp.concatenate(on_one_scale(summaries), 1)


def _in_colour(pixels: Images) -> Images:
    return jnp.broadcast_to(pixels, (*pixels.shape[:-1], 3))
