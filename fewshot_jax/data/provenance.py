"""What a model was trained on, so that it is never scored on it."""

import base64
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool
from pydantic import Field, field_validator

from fewshot_jax.config.schema import Section
from fewshot_jax.data.image_set import Identities, ImageSet, Splits, packed_identities
from fewshot_jax.errors import UserError

_ADVICE = "so the score would mean nothing. Test it on its own split, or on other classes."


class TrainedOn(Section):
    """The classes and the images of a model's training part.

    Attributes:
        names: the classes.
        digests: of each class's pixels, at the size that it was trained at.
        held_out_images: whether its test part holds other images of the same classes.
        images: their identities, as 8 bytes each in base64. Formats 1 and 2 did not record them.
    """

    names: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()
    held_out_images: bool = False
    images: str = Field(default="", repr=False)

    @field_validator("images")
    @classmethod
    def _can_be_unpacked(cls, images: str) -> str:
        _unpacked(images)
        return images

    @classmethod
    def of(cls, splits: Splits) -> Self:
        """The record of training on `splits.train`."""
        train = splits.train
        return cls(
            names=tuple(train.names),
            digests=tuple(train.digests),
            held_out_images=splits.shares_classes,
            images=base64.b64encode(np.sort(train.row_identities).astype(">u8").tobytes()).decode(),
        )

    def has_seen(self, identities: Sequence[str]) -> Bool[np.ndarray, "count"]:
        """Which images it was trained on.

        Args:
            identities: what `image_identity` gives for each.

        Returns:
            True for each that it was. A model of formats 1 and 2 gives False for all.

        Example:
            >>> TrainedOn().has_seen(["0" * 32]).tolist()
            [False]
        """
        return np.isin(packed_identities(identities), _unpacked(self.images))

    def refuse_overlap(self, image_set: ImageSet, is_held_out_images: bool) -> None:
        """Refuses a set that holds any image that was trained on, or a trained class where unseen ones are promised.

        Args:
            image_set: what the model is to be scored on.
            is_held_out_images: whether the score is declared to be on other images of seen classes.

        Raises:
            UserError: naming a class at fault.
        """
        names, digests = set(self.names), set(self.digests)
        knows_images = bool(self.images and image_set.identities)
        # Without identities, only the very data that training divided is known to hold its images apart.
        is_apart = knows_images or digests == set(image_set.digests)
        if not (self.held_out_images and is_held_out_images and is_apart):
            classes = zip(image_set.names, image_set.digests, strict=True)
            seen = [name for name, digest in classes if name in names or digest in digests]
            seen += [name for name in image_set.drawn_from if name in names]
            if seen:
                raise UserError(
                    f"The model was trained on {len(seen)} of the classes to be tested, such as '{seen[0]}'"
                    f" (the same name or the same images), {_ADVICE}"
                )
        if knows_images and (is_seen := np.isin(image_set.row_identities, _unpacked(self.images))).any():
            raise UserError(
                f"The model was trained on {is_seen.sum():,} of the images to be tested, or on copies of them,"
                f" such as one in '{image_set.names[image_set.labels[is_seen.argmax()]]}', {_ADVICE}"
            )


def _unpacked(images: str) -> Identities:
    return np.frombuffer(base64.b64decode(images, validate=True), ">u8").astype(np.uint64)
