"""What a model was trained on, so that it is never scored on it."""

from typing import Self

from fewshot_jax.config.schema import Section
from fewshot_jax.data.image_set import ImageSet, Splits
from fewshot_jax.errors import UserError


class TrainedOn(Section):
    names: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()
    held_out_images: bool = False

    @classmethod
    def of(cls, splits: Splits) -> Self:
        train = splits.train
        return cls(names=tuple(train.names), digests=tuple(train.digests), held_out_images=splits.shares_classes)

    def refuse_overlap(self, image_set: ImageSet, is_held_out_images: bool) -> None:
        """Seen classes pass only as the very images that training held out of the same data."""
        names, digests = set(self.names), set(self.digests)
        if self.held_out_images and is_held_out_images and digests == set(image_set.digests):
            return
        classes = zip(image_set.names, image_set.digests, strict=True)
        seen = [name for name, digest in classes if name in names or digest in digests]
        seen += [name for name in image_set.drawn_from if name in names]
        if seen:
            raise UserError(
                f"The model was trained on {len(seen)} of the classes to be tested, such as '{seen[0]}'"
                " (the same name or the same images), so the score would mean nothing."
                " Test it on its own split, or on other classes."
            )
