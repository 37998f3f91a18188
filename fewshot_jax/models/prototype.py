"""An embedding, and the nearest class mean in it (Snell et al. 2017)."""

import flax.linen as nn
import jax.numpy as jnp

from fewshot_jax.losses.distances import Vectors, similarities, squared_distances, unit_length
from fewshot_jax.models.network import Features, FewShotNetwork, Images, Logits

ORIENTATIONS = 8  # Four rotations, each with its mirror image.


class PrototypeNetwork(FewShotNetwork):
    """Logits are negative squared distances, or cosines times `scale`."""

    scale: float = 16.0

    def setup(self) -> None:
        super().setup()
        if self.config.embedding:
            self.project = nn.Dense(self.config.embedding)

    def embed(self, images: Images, train: bool = False) -> Features:
        """Embeddings of free length: the adaptive margin reads their norms."""
        if train or not self.config.all_orientations:
            return self._embed(images, train)
        # Trained on rotations and mirrors as classes, the network is its own ensemble of eight.
        views = [jnp.rot90(each, turns, (1, 2)) for each in (images, images[:, ::-1]) for turns in range(4)]
        embeddings = unit_length(self._embed(jnp.concatenate(views), train))
        return jnp.concatenate(jnp.split(embeddings, ORIENTATIONS), axis=1)

    def _embed(self, images: Images, train: bool) -> Features:
        maps = self.encode(images, train)
        flat = maps.reshape(maps.shape[0], -1).astype(jnp.promote_types(maps.dtype, jnp.float32))
        return self.project(flat) if self.config.embedding else flat

    def merge_shots(self, support: Vectors, as_if: int | None = None) -> Vectors:
        return (unit_length(support) if self.config.metric == "cosine" else support).mean(1)

    def score(self, classes: Features, queries: Features, train: bool = False) -> Logits:
        if self.config.metric == "cosine":
            return self.scale * similarities(unit_length(queries), unit_length(classes))
        return -squared_distances(queries, classes)
