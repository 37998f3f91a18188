"""Settings for training on all of a user's examples: when that is meant, and episodes that the examples can fill."""

from fewshot_jax.config import Config, updated, usage
from fewshot_jax.console import console
from fewshot_jax.data.episodes import class_table
from fewshot_jax.data.image_set import ImageSet, Splits
from fewshot_jax.data.sources import is_built_in
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.protocols import EpisodeProtocol
from fewshot_jax.evaluation.scoring import build_protocol
from fewshot_jax.training.cross_validation import FOLDS, kept_in_every_fold


def fitted_to_examples(config: Config) -> Config:
    """The settings that a run has, given its examples.

    A pretrained encoder is trained on all examples if `data.split=none` says so, or if they are too few for the
    default split into classes for training, validation and testing. Episodes then shrink to what they can fill.

    Args:
        config: as the user gave it.

    Returns:
        The same settings if the examples are split.

    Example:
        >>> fitted_to_examples(Config()).data.split
        'shuffled'
    """
    protocol, data = build_protocol(config), config.data
    is_pretrained = isinstance(protocol, EpisodeProtocol) and protocol.network.encoder.is_pretrained
    if data.split == "none" and not is_pretrained:
        raise UserError(
            "data.split=none is for a classifier on a pretrained encoder, which is then compared with its untrained"
            " self. Give one as model.encoder, or hold out images with data.split=images."
        )
    has_own_split = data.split != "shuffled" or data.test_classes or data.validation_classes or is_built_in(data.source)
    if data.split != "none" and (has_own_split or not is_pretrained):
        return config

    splits = protocol.load_splits(config.episode.ways)
    if data.split != "none":
        if splits.is_published or _fills_episodes(splits, config):
            return config
        console.print("The examples are too few to hold out classes for testing, so all are trained on.")
        return fitted_to_examples(usage.without_idle(updated(config, {"data.split": "none"})))
    return _with_smaller_episodes(config, splits.train)


def _fills_episodes(splits: Splits, config: Config) -> bool:
    parts = (splits.train, config.training_episode), (splits.validation, config.test_episode)
    try:
        for image_set, episode in (*parts, (splits.test, config.test_episode)):
            if image_set:
                class_table(image_set, episode, "")
    except UserError:
        return False
    return True


def _with_smaller_episodes(config: Config, examples: ImageSet) -> Config:
    if len(examples.names) < 2:
        raise UserError(f"Training needs at least two classes, and {config.data.source} has one.")
    if (fewest := int(examples.counts.min())) < FOLDS:
        raise UserError(
            f"Training needs at least {FOLDS} different images of each class, and"
            f" '{examples.names[int(examples.counts.argmin())]}' has {fewest}. The untrained classifier needs only one."
        )
    # The folds have the episodes of the run itself, so that the verdict is on the same recipe.
    asked, images = config.training_episode, kept_in_every_fold(fewest)
    shots = min(asked.shots, max(images - asked.queries, images // 2))
    sizes = {
        "ways": min(asked.ways, len(examples.names)),
        "shots": shots,
        "queries": min(asked.queries, images - shots),
    }
    if sizes == asked.model_dump(include=set(sizes)):
        return config
    console.print(f"Episodes shrink to fit them: {', '.join(f'{key}={size}' for key, size in sizes.items())}.")
    section = "train.episode" if config.train.episode else "episode"
    return updated(config, {f"{section}.{key}": size for key, size in sizes.items()})
