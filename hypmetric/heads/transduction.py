"""Finding out whether a user's head is transductive: whether its answer for a query depends on the other queries."""

import torch

from hypmetric.heads.base import Head
from hypmetric.heads.batches import Batch, Episodes, UnevenEpisodes
from hypmetric.heads.uneven_support import why_not_uneven
from hypmetric.runtime.console import log

EPISODES = 4


@torch.no_grad()
def mark_if_transductive(head: Head, batch: Batch) -> None:
    """Score a few episodes of features with all their queries and with every other one, and compare the answers.

    A head whose logits differ by more than they do from one call to the next gets ``can.transductive``. Our own heads
    declare it, and are not asked.
    """
    if not isinstance(batch, Episodes) or head.can.transductive or type(head).__module__.startswith("hypmetric."):
        return
    if isinstance(batch, UnevenEpisodes) and why_not_uneven(head, batch.inputs.shape[1]):
        return  # It will be left out.
    batch = batch.first(EPISODES)
    support, queries = (
        head.to_own_space(head.preparation(batch.inputs[rows])) for rows in (batch.support, batch.queries)
    )

    def answers(asked: torch.Tensor) -> torch.Tensor:
        return head.scores(asked, head.summarize(support)).logits.float().nan_to_num(neginf=0)

    with torch.autocast(queries.device.type, enabled=False):  # Half precision would round differently for each shape.
        among_all, again, among_few = answers(queries)[:, 1::2], answers(queries)[:, 1::2], answers(queries[:, 1::2])
    noise = 3 * (among_all - again).abs().max() + 1e-2 * among_all.std(-1).mean()
    if (among_all - among_few).abs().max() > noise:
        head.can = head.can._replace(transductive=True)
        log.warning("%s looks at the other queries, so it is marked as transductive.", type(head).__name__)
