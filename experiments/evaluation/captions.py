"""The sentences that the LaTeX and the page share."""

from hypmetric.datamodules import settings
from hypmetric.experiments.evaluation.rows import Row
from hypmetric.scoring.noise import ONE_RUN

KINDS = {
    False: "Inductive methods, which answer each query alone.",
    True: "Transductive methods, which see all queries.",
}
QUOTED = "Quoted figures were not measured here, and have their own encoders and protocols."
WIDE_RANGE = "A range is the 95% interval over the distinct query images, where the episodes' would claim too much."
OVER_CLASSES = "± classes is the 95% interval over the choice of the test classes, which more episodes hardly narrow."
OPEN_SET = (
    "The accuracy is that of the known queries. AUROC, AUPR and the precision at 90% recall say how well the head's "
    "own score finds the unknown ones. Guessing gets about 50 in each."
)
SESSIONS = (
    "Base and new are the accuracies on the images of those classes, always among all classes so far. The average is "
    "over the sessions up to this one."
)
RETRIEVAL = "Retrieval (%): each query is searched for among all other test images."
RETRIEVAL_HEADER = ["Recall@1", "Recall@2", "Recall@4", "Recall@8", "MAP@R"]


def protocol(row: Row) -> str:
    """Describe the episodes of a measured row."""
    if row.session is not None:
        return "the test images of all classes so far, the same for every method"
    queries = f"{row.queries} queries a class"
    if row.protocol == settings.ANY_SHOT:
        queries = "Meta-Dataset's varying ways and shots"
    if row.protocol == settings.OPEN_SET:
        queries += ", with as many unknown classes as known ones"
    if row.imbalance is not None:
        queries += f" on average, in shares from a Dirichlet({row.imbalance:g})"
    return f"{row.episodes:,} episodes of {queries}, the same for every method"


def encoders(rows: list[Row]) -> str:
    """Name the encoders of the measured rows."""
    return f"Encoder: {', '.join(dict.fromkeys(row.encoder for row in rows if not row.quoted))}."


def noise(rows: list[Row]) -> str:
    """Say what the intervals of these rows' gains and differences count."""
    if any(row.counts_training is False for row in rows):
        return ONE_RUN
    with_seeds = any(row.counts_training and (row.runs or 0) > 1 for row in rows)
    return "Their intervals count the noise of the episodes and of training." if with_seeds else ""


def reference(rows: list[Row]) -> Row | None:
    """Return a row of the method that ``--against`` names, if any row was compared with it."""
    named = {row.against for row in rows}
    return next((row for row in rows if row.head in named and not row.quoted), None)


def kinds_differ(rows: list[Row], against: Row) -> str:
    """Return a warning if these rows were compared with one of the other kind, or else an empty string."""
    theirs, ours = ("transductive", "inductive") if against.transductive else ("inductive", "transductive")
    warning = (
        f"These rows are {ours} and {against.title} is {theirs}, so the differences do not compare like with like."
    )
    return warning if any(row.kinds_differ for row in rows) else ""
