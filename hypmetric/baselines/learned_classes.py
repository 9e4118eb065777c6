"""The base of heads that learn parameters for each class, and so serve classification only."""

from torch import Tensor

from hypmetric.heads.base import Capabilities, Head
from hypmetric.heads.scores import Scores


class LearnedClasses(Head):
    """A subclass writes ``compare``, and ignores the summaries that it is handed there."""

    can = Capabilities(episodes=False, new_classes=False, incremental=False)

    def summarize(self, support: Tensor) -> Tensor:
        return support[..., 0, :0]

    def scores(self, queries: Tensor, classes: Tensor) -> Scores:
        return Scores(self.compare(queries, classes))  # type: ignore[arg-type]

    def _fit_classes(self, points: Tensor, labels: Tensor) -> None:
        """Store nothing, since the classes are among the weights."""
