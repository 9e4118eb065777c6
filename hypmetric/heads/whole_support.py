"""The bases of heads that cannot summarise a class alone, because they need the whole support set at once."""

from abc import abstractmethod
from collections.abc import Sequence

from torch import Tensor

from hypmetric.geometry.numerics import full_precision
from hypmetric.heads.base import EPISODES_ONLY, Head
from hypmetric.heads.scores import Scores
from hypmetric.heads.support_set import SupportSet


class WholeSupportHead(Head):
    """A subclass writes only ``answer``, which serves even and uneven support sets alike."""

    can = EPISODES_ONLY

    @abstractmethod
    def answer(self, queries: Tensor, support: SupportSet) -> Tensor | Scores:
        """Return the logits ``[..., Q, P]`` of queries ``[..., Q, n]``. It runs in float32 or wider."""

    def summarize(self, support: Tensor) -> Tensor:
        return support

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor | Scores:
        scores = self._in_full_precision(queries, *SupportSet.even(classes))
        return scores.logits if scores.unknown is None else scores

    def against_uneven(self, queries: Tensor, classes: Sequence[Tensor], mine: bool = True) -> Scores:
        return self._in_full_precision(queries, *SupportSet.of_classes(classes))

    @full_precision
    def _in_full_precision(self, queries: Tensor, examples: Tensor, members: Tensor) -> Scores:
        answer = self.answer(queries, SupportSet(examples, members))
        return answer if isinstance(answer, Scores) else Scores(answer)


class TransductiveHead(WholeSupportHead):
    """The base of heads that also look at all the queries of an episode together."""

    can = EPISODES_ONLY._replace(transductive=True)
    iterates = True
