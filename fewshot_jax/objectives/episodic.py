"""Training through the head: each episode's queries are classified from its examples."""

from collections.abc import Mapping
from typing import ClassVar

import jax
from jaxtyping import PRNGKeyArray

from fewshot_jax.config.parts import setting
from fewshot_jax.config.schema import Config, TripletConfig
from fewshot_jax.data.tasks import Task
from fewshot_jax.encoders.base import Features, Variables
from fewshot_jax.errors import UserError
from fewshot_jax.heads.base import Logits
from fewshot_jax.losses.episodic import Scalar, softmax_loss
from fewshot_jax.objectives import triplet_term
from fewshot_jax.objectives.base import Figures, Objective


class EpisodicObjective(Objective):
    """Cross-entropy of the head's logits. A subclass may define another `episode_loss`.

    `triplet.weight` adds the triplet loss on the features.

    Example:
        >>> EpisodicObjective.from_config(Config(method="episodic", head="cosine")).figure_names
        ('accuracy',)
    """

    triplet: TripletConfig = setting("triplet")

    def episode_loss(self, logits: Logits, features: Features, task: Task) -> Scalar:
        """`features` are those of the examples and then the queries, in the order of `task.labels`."""
        return softmax_loss(logits, task.query_labels)

    @property
    def triplet_weight(self) -> float:
        return self.triplet.weight

    @property
    def figure_names(self) -> tuple[str, ...]:
        return ("accuracy", *(triplet_term.figure_names(self.triplet) if self.triplet_weight else ()))

    def init(self, key: PRNGKeyArray, task: Task) -> Variables:
        variables = dict(self.network.init(key, task, train=True, method="solve"))
        return variables | (triplet_term.init_state(len(task.labels)) if self.triplet_weight else {})

    def loss(self, variables: Variables, task: Task, key: PRNGKeyArray) -> tuple[Scalar, Variables, Figures]:
        changing = [name for name in variables if name not in ("params", triplet_term.MEMORY)]
        (logits, features), state = self.network.apply(
            variables, task, train=True, method="solve", mutable=changing, rngs=jax.random.fold_in(key, 1)
        )
        loss = self.episode_loss(logits, features, task)
        state, figures = dict(state), {"accuracy": (logits.argmax(1) == task.query_labels).mean()}
        if self.triplet_weight:
            term, memory, term_figures = triplet_term.triplet_term(
                self.triplet, variables, features, task.labels, task.ways, key
            )
            return loss + self.triplet_weight * term, state | memory, figures | term_figures
        return loss, state, figures

    def check(self, config: Config) -> None:
        if not self.network.head.compiled:
            raise UserError(
                f"The head {self.network.head_name} has no gradient to train through. Train with another, and"
                " give this one to evaluate or predict."
            )
        super().check(config)

    def check_progress(self, figures: Mapping[str, float]) -> None:
        triplet_term.refuse_collapse(figures)

    def idle_settings(self) -> Mapping[str, str]:
        return {**super().idle_settings(), **triplet_term.idle_settings(self.triplet, self.triplet_weight)}


class MatchingObjective(EpisodicObjective):
    """Matching Networks (Vinyals et al. 2016), without their full context embeddings."""

    default_head: ClassVar[str] = "matching"


class R2d2Objective(EpisodicObjective):
    """R2D2 (Bertinetto et al. 2019): the gradient flows through the closed form of ridge regression."""

    default_head: ClassVar[str] = "ridge"


class MamlObjective(EpisodicObjective):
    """MAML (Finn, Abbeel and Levine 2017): the gradient flows through the head's own gradient steps."""

    default_head: ClassVar[str] = "maml"
