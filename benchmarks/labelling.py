"""How well ``hypmetric label`` asks and audits: ``python -m benchmarks.labelling FOLDER [--audits N] [--people N]``.

FOLDER holds one sub-folder for each domain, with a folder of photos for each class. A simulated person starts from no
labels, and answers every question with the name of the photo's folder. The session never sees those names otherwise.
"""

import argparse
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import fmean

from hypmetric import LabellingSession
from hypmetric.encoders.join_names import PHOTO_ENCODER
from hypmetric.runtime import process
from hypmetric.runtime.console import log

LABELS_A_CLASS = (1, 2, 4)
BATCH = 12  # As on the page.
DRAWS = 5  # Of the labels at random.
TARGET = 0.95


def answer(session: LabellingSession, photos: Iterable[Path]) -> None:
    """Label the photos truthfully."""
    session.label({path: path.parent.name for path in photos})


def share_right(session: LabellingSession) -> float:
    """Return the share of the folder whose label is right, in percent. Given labels count too."""
    return 100 * fmean(row["label"] == Path(row["path"]).parent.name for row in session.table())


def curve(session: LabellingSession, ask: Callable[[int], list[Path]], budgets: list[int]) -> Iterator[float]:
    """Start again from no labels, and yield the share that is right at each of these numbers of labels."""
    for name in session.classes:
        session.delete_class(name)
    asked = 0
    for budget in budgets:
        while asked < budget:
            answer(session, photos := ask(min(BATCH, budget - asked)))
            asked += len(photos)
        yield share_right(session)


def at_random(photos: list[Path], seed: int) -> Callable[[int], list[Path]]:
    """Return a function that gives the next photos of one random order."""
    order = iter(random.Random(seed).sample(photos, len(photos)))
    return lambda count: [next(order) for _ in range(count)]


def audit(session: LabellingSession) -> tuple[bool, float]:
    """Answer one audit, and undo it again. Return whether its interval holds the truth, and the interval's width."""
    answer(session, session.audit())
    found, truth = session.accuracy(), share_right(session) / 100
    assert found is not None
    session.undo()
    session.undo()
    low, high = found.interval
    return low - 1e-9 <= truth <= high + 1e-9, 100 * (high - low)


def follow_the_advice(domain: Path, encoder: str, seed: int, unnoticed: int) -> tuple[float, float, int]:
    """Give one label a class, leaving ``unnoticed`` classes out, and then do as the page says until it says "done".

    Return the share of the folder that is then right and the share that is labelled, in percent, and the audits.
    """
    classes = sorted(folder.name for folder in domain.iterdir() if folder.is_dir())
    left_out = random.Random(seed).sample(classes, unnoticed)
    with tempfile.TemporaryDirectory() as project:
        session, audits = LabellingSession(domain, project, encoder=encoder, random_state=seed), 0
        while (lacking := len(classes) - unnoticed - len(session.labels)) > 0:
            seen = [path for path in session.suggest(4 * BATCH) if path.parent.name not in left_out]
            answer(session, seen[: min(lacking, BATCH)])
        while not session.is_done(TARGET):
            asked = session.photos_to_check(TARGET)
            answer(session, asked or session.audit())
            audits += not asked
        return share_right(session), 100 * len(session.labels) / len(session.table()), audits


def print_outcomes(domain: Path, encoder: str, people: int) -> None:
    """Print where following the advice leads, as means over several people."""
    for unnoticed in (0, 2) if people else ():
        outcomes = [follow_the_advice(domain, encoder, seed, unnoticed) for seed in range(people)]
        right, labelled, audits = map(fmean, zip(*outcomes, strict=True))
        start, worst = f"{domain.name}, {unnoticed} classes unnoticed:", min(outcomes)[0]
        print(
            f"  {start} done at {right:.1f} (least {worst:.1f}), {labelled:.0f}% labelled, {audits:.1f} audits",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.labelling", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--encoder", default=PHOTO_ENCODER)
    parser.add_argument("--audits", type=int, default=200, help="how many to simulate in each domain")
    parser.add_argument("--people", type=int, default=10, help="how many follow the advice in each domain")
    options = parser.parse_args()
    process.prepare()
    log.setLevel("WARNING")
    print(f"{'labels a class':<24}", *(f"{each:6}" for each in LABELS_A_CLASS))
    curves: dict[str, list[list[float]]] = {"at random": [], "suggested": []}
    for domain in sorted(filter(Path.is_dir, options.folder.iterdir())):
        with tempfile.TemporaryDirectory() as project:
            session = LabellingSession(domain, project, encoder=options.encoder)
            photos = [Path(row["path"]) for row in session.table()]
            budgets = [each * len({path.parent for path in photos}) for each in LABELS_A_CLASS]
            draws = [list(curve(session, at_random(photos, seed), budgets)) for seed in range(DRAWS)]
            curves["at random"].append(list(map(fmean, zip(*draws, strict=True))))
            curves["suggested"].append(list(curve(session, session.suggest, budgets)))
            for name, found in curves.items():
                print(f"{domain.name + ', ' + name:<24}", *(f"{share:6.1f}" for share in found[-1]), flush=True)
            if options.audits:
                list(curve(session, session.suggest, budgets[:1]))
                held, width = map(fmean, zip(*(audit(session) for _ in range(options.audits)), strict=True))
                interval = f"{held:.1%} of the intervals hold the truth, at a width of {width:.1f}"
                print(f"  audits at 1 label a class: {interval}")
        print_outcomes(domain, options.encoder, options.people)
    for name, found in curves.items():
        print(f"{'mean, ' + name:<24}", *(f"{fmean(shares):6.1f}" for shares in zip(*found, strict=True)))


if __name__ == "__main__":
    main()
