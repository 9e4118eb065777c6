"""Making a head from its name and options, whether it is a row of the table or the user's own."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

import torch

from hypmetric.errors import InputError, listing, require
from hypmetric.heads.base import Head
from hypmetric.heads.embedding_map import EmbeddingMap
from hypmetric.runtime.own_code import OwnCode
from hypmetric.runtime.randomness import seeded
from hypmetric.scoring.hierarchy import TrainingClasses
from hypmetric.selection.grids import TRAINING, Options
from hypmetric.selection.own_controls import class_path_of, own_among
from hypmetric.selection.table import HEADS, Method

OwnHeads = Mapping[str, OwnCode]  # The user's own controls by their import paths, as far as they are named or trusted,
OWN_HEAD = ""  # and under this key their trained head.

# Options that are not the constructor's have the names of their settings, which no argument can have.
EMBEDDING_DIM = "model.embedding_dim"
OF_TRAINING = tuple(TRAINING[0])  # `lr` and `dropout`, as the grids of the table call them.


def arguments_of(code: OwnCode) -> set[str]:
    """Return the names of the arguments that the user's constructor has, and that its ``init_args`` leave open."""
    return set() if code.built else set(inspect.signature(code.factory()).parameters) - set(code.init_args or ())


def asks_about_classes(code: OwnCode) -> bool:
    """Return whether the user's constructor is to be told of the training classes."""
    return not arguments_of(code).isdisjoint(("classes", "tree_distances"))


def _own_head(code: OwnCode, options: Options, dim: int, training: TrainingClasses | None) -> Head:
    if code.init_args is not None:
        code = code._replace(init_args=options | code.init_args)
    offered: dict[str, Any] = {"dim": dim}
    if training is not None:
        offered["classes"] = len(training.names)
        if "tree_distances" in arguments_of(code):  # It takes C² of memory, and not all data has a tree.
            offered["tree_distances"] = training.tree_distances()
    return code.build(Head, **offered)  # type: ignore[type-abstract]


def _require_takes(head: Head, width: int) -> None:
    """Refuse a head that the user has built for another width than that of ``model.embedding_dim``."""
    trial = copy.deepcopy(head).cpu().eval()
    trial.embedding_dim_map = None
    try:
        with torch.no_grad():
            support = trial.to_own_space(torch.ones(2, 2, width))
            trial.compare(support[:, 0], trial.summarize(support))
    except RuntimeError as error:
        remedy = "Build it for that width, or pass its class."
        raise InputError(f"With model.embedding_dim, {type(head).__name__} gets {width} features. {remedy}") from error


def build_head(
    name: str,
    options: Options,
    dim: int,
    classes: int = 0,
    own: OwnHeads | None = None,
    training: TrainingClasses | None = None,
) -> Head:
    """Make an untrained head for features of the width ``dim``.

    Args:
        name: A row of the table, or the name of one of the user's ``own``.
        options: The keywords of its constructor, beside any options of its training and ``EMBEDDING_DIM``.
        dim: The feature width.
        classes: How many classes a row of the table is to learn. In episodes there are none.
        own: The user's own classes.
        training: The training classes, about which the user's own head may ask.
    """
    width = options.get(EMBEDDING_DIM)
    arguments = {key: value for key, value in options.items() if not key.startswith("model.")}
    if name in HEADS:
        if HEADS[name].trains:
            arguments = {key: value for key, value in arguments.items() if key not in OF_TRAINING}
        code = OwnCode(name, arguments, HEADS[name].make or HEADS[name].head)
        head = code.build(Head, dim=width or dim, classes=classes)  # type: ignore[type-abstract]
        head.embeds_itself = False
    else:
        code = (own or {})[class_path_of(name)]
        head = _own_head(code, arguments, width or dim, training)
        head.find_who_embeds(next(head.parameters(), torch.empty(0)).new_empty(0, width or dim, dtype=torch.float32))
        if code.built and width is not None:
            _require_takes(head, width)
    if width is not None:
        head.embedding_dim_map = None  # A head that the user has built may have one from an earlier use.
        head.embedding_dim_map = EmbeddingMap(dim, width, scales_logits=not head.has_weights)
    return head


def training_options(name: str, options: Options) -> tuple[float, float]:
    """Return the learning rate and the feature dropout of a control with weights, from one entry of its grid."""
    prefix = "" if name in HEADS else "model."
    rate, dropout = (options.get(prefix + key, TRAINING[0][key]) for key in OF_TRAINING)
    return rate, dropout


def method_of(
    name: str, settings: Mapping[str, Any], dim: int, own: OwnHeads, training: TrainingClasses | None
) -> Method:
    """Return a control's row of the table. For one of the user's, it is made from its entry in ``model.controls``."""
    if name in HEADS:
        return HEADS[name]
    control = own_among(settings["controls"])[name]
    arguments = arguments_of(own[control.code.class_path])
    of_training = [key for key in OF_TRAINING if key not in arguments]

    def marked(options: Options) -> Options:
        return {f"model.{key}" if key in of_training else key: value for key, value in options.items()}

    grid = [marked(control.init_args | options) for options in control.grid]
    with seeded(0):
        head = build_head(name, grid[0], dim, own=own, training=training)
    given = [key for key in of_training if any(f"model.{key}" in options for options in grid)]
    remedy = f"Drop {listing(given)}."
    require(head.has_weights or not given, f"{control.code.class_path} has no weights to train. {remedy}")
    if head.has_weights:
        first, *others = ({f"model.{key}": rates[key] for key in of_training} for rates in TRAINING)
        tries = [first | options for options in grid]
        if not given:  # As for the table's heads, the usual rates are tried under the likeliest options.
            tries += [rates | grid[0] for rates in others]
        grid = [options for place, options in enumerate(tries) if options not in tries[:place]]
    return Method(type(head), "your own", "your own", grid=grid, trains=head.has_weights)


def options_to_try(method: Method, settings: Mapping[str, Any]) -> list[Options]:
    """Return the options among which a control is tuned, given a config's ``model`` section."""
    grid = method.grid(settings) if callable(method.grid) else method.grid or [{}]
    width = settings["embedding_dim"] if method.trains else None
    return grid if width is None else [options | {EMBEDDING_DIM: width} for options in grid]
