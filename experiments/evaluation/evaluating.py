"""Carrying out an evaluation: deciding who competes in each setting, and scoring them."""

import re
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch

from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.leakage import require_chosen_encoder
from hypmetric.datamodules.settings import DataSettings
from hypmetric.encoders.encoder import NETWORKS, Encoder
from hypmetric.encoders.request import encoder_of_features, encoder_request
from hypmetric.errors import InputError, require
from hypmetric.experiments.evaluation.contest import Contest
from hypmetric.experiments.evaluation.controls import heads_and_controls
from hypmetric.experiments.evaluation.findings import Findings
from hypmetric.experiments.evaluation.incremental import ALWAYS, Course, read_by_image
from hypmetric.experiments.evaluation.lineup import Lineup
from hypmetric.experiments.evaluation.methods import NamedPath, ScoredMethod, field_for, trained_methods
from hypmetric.experiments.evaluation.naming import label_of, of_control, possible_rows
from hypmetric.experiments.evaluation.quoted import quoted_rows
from hypmetric.experiments.evaluation.retrieval import retrieval_rows
from hypmetric.experiments.evaluation.rivals import further_methods
from hypmetric.experiments.evaluation.setting import INCREMENTAL, Setting
from hypmetric.experiments.evaluation.targets import Target, short_names
from hypmetric.runtime.console import log
from hypmetric.runtime.devices import describe


class Request(NamedTuple):
    """What is to be evaluated. Each field is the flag of that name, and ``data`` has the settings of each data set."""

    data: list[DataSettings]
    protocol: str
    ways: list[int | None]
    shots: list[int | None]
    model: list[NamedPath]
    methods: Lineup
    encoder: str | None
    size: int | None
    precision: str | None
    against: str | None
    published: list[Path]
    retrieval: bool
    base_classes: int | None
    seed: int
    trust_code: bool
    trust_data: bool


class Planned(NamedTuple):
    """One setting, the methods that compete in it, and the caveats of choosing those."""

    target: Target
    setting: Setting
    field: list[ScoredMethod]
    notes: list[str]


def _lone_encoders(request: Request, corpora: list[Corpus]) -> list[Encoder]:
    """Return the encoder that is scored alone on each data set. A file of ``hypmetric encode`` brings its own."""
    made_by = [corpus.found.encoder for corpus in corpora]
    if all(corpus.holds_features for corpus in corpora):
        remedy = "Drop --encoder, --size and --precision."
        is_named = request.encoder not in (None, "identity") or request.size or request.precision
        require(not (is_named and all(made_by)), f"{corpora[0].root} holds features already. {remedy}")
        return list(map(encoder_of_features, made_by))
    untrained = request.encoder in NETWORKS and request.encoder != "identity"
    require(not untrained, f"{request.encoder} has no published weights. Give a run that pretrained it as --model.")
    named = encoder_request(request.encoder, {"size": request.size, "precision": request.precision or "auto"}).build()
    return [named if spec is None else Encoder(spec) for spec in made_by]


def in_flags(error: InputError) -> str:
    """Reword a message about the data settings with this command's names for them."""
    return re.sub(r"\bdata\.(test_(?=episodes)|(?=ways|shots|queries|imbalance))", "--", str(error))


def _plan(request: Request, places: dict[str, DataSettings], notes: list[str]) -> list[Planned]:
    """Open the runs, the data sets and the encoder, and decide who competes where. No image is encoded yet."""
    methods = trained_methods(request.model, request.trust_code, request.trust_data, notes)
    origins = [method.origin for method in methods if method.origin]
    targets = [Target(name, place, request.seed, origins) for name, place in places.items()]
    entrants = dict.fromkeys(targets, methods)
    if request.encoder is not None or not request.model:
        encoders = _lone_encoders(request, [target.corpus for target in targets])
        entrants = {target: [*methods, ScoredMethod(one)] for target, one in zip(targets, encoders, strict=True)}
    plan = []
    for target, ways, shots in product(targets, dict.fromkeys(request.ways), dict.fromkeys(request.shots)):
        caveats: list[str] = []
        setting = Setting(target.name, ways, shots, request.protocol)
        plan.append(Planned(target, setting, field_for(entrants[target], target, setting, caveats), caveats))
    return plan


def _measure(planned: Planned, request: Request, device: torch.device, findings: Findings) -> None:
    """Score one setting, and add its rows and caveats to the findings."""
    target, setting, field, caveats = planned
    found = target.splits.corpus.found
    findings.warnings += [leak for method in field for leak in target.leaks(method.encoder, method.origin)]
    try:
        contest = Contest(target, setting, device)
    except InputError as error:
        contest, caveats = None, [f"{setting} is left out. {in_flags(error)}"]
    findings.notes += [*(f"{target.name}: {note}" for note in (*found.said, *found.notes)), *caveats]
    if contest is None:
        return
    log.info("Scoring %s.", setting)
    field = list(filter(contest.admits, field))
    scores = list(heads_and_controls(contest, field))
    scores += list(further_methods(contest, field, request.methods, scores))
    findings.add(contest, scores, request.against)
    if request.retrieval and all(row.dataset != target.name for row in findings.retrievals):
        findings.retrievals += retrieval_rows(contest, scores)


def _over_episodes(request: Request, places: dict[str, DataSettings], device: torch.device, findings: Findings) -> None:
    plan = _plan(request, places, findings.notes)
    if request.against is not None:
        rows = [row for planned in plan for row in possible_rows(planned.field, request.methods.names)]
        request = request._replace(against=label_of(request.against, rows))
    for planned in plan:
        _measure(planned, request, device, findings)


def _over_sessions(request: Request, places: dict[str, DataSettings], device: torch.device, findings: Findings) -> None:
    """Score the incremental protocol. Every course is drawn before any image is encoded."""
    sets, courses = {name: read_by_image(place, request.seed) for name, place in places.items()}, []
    for name, ways, shots in product(sets, dict.fromkeys(request.ways), dict.fromkeys(request.shots)):
        setting, found = Setting(name, ways, shots, INCREMENTAL), sets[name].corpus.found
        findings.notes += [f"{name}: {note}" for note in (*found.said, *found.notes)]
        try:
            courses.append(Course(sets[name], setting, request.base_classes))
        except InputError as error:
            findings.notes.append(f"{setting} is left out. {error}")
    if not courses:
        return
    methods = list(map(ScoredMethod, _lone_encoders(request, [course.data.corpus for course in courses])))
    rows = [of_control(name, methods[0]) for name in (*ALWAYS, *request.methods.names)]
    against = request.against and label_of(request.against, rows)
    for course, method in zip(courses, methods, strict=True):
        log.info("Scoring %s.", course.setting)
        for tested, scores in course.scores(method, request.methods, device):
            findings.warnings += tested.leaks(method)
            findings.add(tested, scores, against)
        findings.notes += course.notes


def evaluate(request: Request, device: torch.device) -> Findings:
    """Score every setting."""
    if request.encoder is None and not request.model:
        for place in request.data:
            if not place.is_encoded:
                require_chosen_encoder(place.dataset, "--encoder")
    names = short_names(request.data)
    findings = Findings(quoted_rows(request.published, names))
    log.info("Device: %s.", describe(device))
    score = _over_sessions if request.protocol == INCREMENTAL else _over_episodes
    score(request, dict(zip(names, request.data, strict=True)), device, findings)
    if not findings.rows:
        raise InputError(f"Nothing could be scored. {findings.said[-1]}")
    return findings
