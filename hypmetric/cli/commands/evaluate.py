"""``hypmetric evaluate``: one table of heads and controls, over data sets and shapes of episode."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hypmetric.cli.shared_flags import (
    add_column_flags,
    add_precision_flag,
    add_switch,
    add_trust_data_flag,
    add_trust_flag,
    trusts_code,
)
from hypmetric.datamodules.modules import locate
from hypmetric.datamodules.settings import ANY_SHOT, OPEN_SET, STANDARD, DataSettings
from hypmetric.errors import InputError, require
from hypmetric.experiments.evaluation.evaluating import Request, evaluate, in_flags
from hypmetric.experiments.evaluation.findings import FILES
from hypmetric.experiments.evaluation.lineup import ADAPTIVE, lineup
from hypmetric.experiments.evaluation.methods import named_model
from hypmetric.experiments.evaluation.quoted import published_file
from hypmetric.experiments.evaluation.setting import INCREMENTAL
from hypmetric.files.destinations import require_safe_files
from hypmetric.readers.column_names import LayoutFlags
from hypmetric.runtime import limits
from hypmetric.runtime.devices import choose_device
from hypmetric.runtime.process import quiet_lightning
from hypmetric.selection.table import HEADS

ANY_SHOT_EPISODES = 600  # As in papers on Meta-Dataset.


def _settle_sessions(options: argparse.Namespace) -> None:
    """Refuse the flags that mean nothing without episodes."""
    remedy = "Drop --model, and name the --encoder."
    require(not options.model, f"Under incremental, every head is trained on the base session alone. {remedy}")
    for flag in ("episodes", "queries", "imbalance", "retrieval"):
        is_given = getattr(options, flag) is not None and getattr(options, flag) is not False
        require(not is_given, f"Under incremental, each session is tested on all images so far. Drop --{flag}.")
    for name, row in HEADS.items():
        is_asked = row.needs_encoder and not {name, row.title}.isdisjoint(options.methods)
        require(not is_asked, f"{name} cannot add classes to those that it has. Remove it from --methods.")
    options.shots = options.shots or [5]
    options.methods = [name for name in options.methods if name != ADAPTIVE]  # It always has a row.


def _settle_episodes(options: argparse.Namespace) -> None:
    """Refuse the flags that the protocol leaves no room for, and give the others their defaults."""
    is_even = f"{options.protocol} episodes have the same number of queries of each class. Drop --imbalance."
    require(options.imbalance is None or options.protocol == STANDARD, is_even)
    defaults = {"ways": [5], "shots": [1, 5], "queries": DataSettings.queries, "episodes": DataSettings.test_episodes}
    if options.protocol == ANY_SHOT:
        for flag in ("ways", "shots", "queries"):
            require(getattr(options, flag) is None, f"any_shot episodes draw their own {flag}. Drop --{flag}.")
        defaults |= {"ways": [None], "shots": [None], "episodes": ANY_SHOT_EPISODES}
    for flag, default in defaults.items():
        if getattr(options, flag) is None:
            setattr(options, flag, default)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    about = "Score trained heads, or an encoder alone, beside the controls on the same episodes."
    parser = argparse.ArgumentParser("hypmetric evaluate", description=about)
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help="a standard set, NAME=FOLDER for your copy of one, or your own data")
    add("--output", type=Path, required=True, metavar="DIR", help="gets the tables as CSV, as LaTeX and as a page")
    kinds = (
        "any_shot has Meta-Dataset's varying ways and shots, open_set has queries of unknown classes too, and "
        "incremental has base classes and then sessions of new ones"
    )
    add("--protocol", choices=(STANDARD, ANY_SHOT, OPEN_SET, INCREMENTAL), default=STANDARD, help=kinds)
    add("--shots", type=int, nargs="+", help="by default 1 and 5, or 5 under incremental")
    add("--ways", type=int, nargs="+", help="by default 5")
    add("--base_classes", type=int, metavar="N", help="under incremental; by default 60%% of the classes")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--model", **several, metavar="[NAME=]RUN", help="runs, or folders of them; those of one NAME make one row")
    add("--methods", **several, metavar="NAME", help="further heads, yours too, or inductive, transductive or all")
    add("--imbalance", type=float, metavar="A", help="draw the queries' class shares from a Dirichlet(A), such as 2")
    add("--against", metavar="NAME", help="add every row's paired difference from this row")
    add("--published", **several, metavar="FILE", help="rows to quote: a CSV file, paper_table1 or paper_table3")
    add("--retrieval", action="store_true", help="add Recall@K and MAP@R under each distance")
    add("--encoder", help="an encoder to score under the controls alone; with no --model, an ImageNet ResNet-18")
    add("--size", type=int, help="that encoder's input size; by default its own")
    add_precision_flag(add)
    usual = f"by default {DataSettings.test_episodes}, or {ANY_SHOT_EPISODES} under any_shot"
    add("--episodes", type=int, help=f"in each setting; {usual}")
    add("--queries", type=int, help=f"of each class; by default {DataSettings.queries}")
    add("--seed", type=int, default=0, help="seed of the episodes")
    add("--device", default="auto", help="cpu, cuda or mps; by default a GPU if there is one")
    add_column_flags(add)
    add("--feature_column", metavar="NAME", help="a table's column of features")
    add_switch(add, "--allow_overlap", "let a query be a near copy of its support, or of the same group")
    add_trust_flag(add)
    add_trust_data_flag(add)
    options = parser.parse_args(arguments)
    limits.require_seed("--seed", options.seed)
    if options.protocol == INCREMENTAL:
        _settle_sessions(options)
    else:
        require(options.base_classes is None, "--base_classes is for --protocol incremental. Drop it.")
    _settle_episodes(options)
    alone = options.encoder is not None or not options.model
    for flag in ("size", "precision"):
        remedy = f"Drop --{flag}, or name an --encoder for it."
        require(alone or getattr(options, flag) is None, f"A run brings its own encoder. {remedy}")
    require(not (options.output / "results.json").exists(), f"{options.output} holds a run. Choose another --output.")
    options.methods, options.model = lineup(options.methods), list(map(named_model, options.model))
    options.published = list(map(published_file, options.published))
    inputs, runs = [*map(Path, options.data), *options.published], [model.path for model in options.model]
    for name in FILES:
        require_safe_files({"--output": options.output / name}, inputs, runs)
    return options


def _data_settings(options: argparse.Namespace) -> DataSettings:
    given = {name: getattr(options, name) for name in (*LayoutFlags._fields, "imbalance")}
    given["allow_overlap"] = options.allow_overlap == "true"
    try:
        if options.protocol != ANY_SHOT:  # This only checks them. Each table has its own.
            DataSettings(ways=min(options.ways), shots=min(options.shots))
        return DataSettings(queries=options.queries, test_episodes=options.episodes, **given)
    except InputError as error:
        raise InputError(in_flags(error)) from error


def main(arguments: Sequence[str]) -> str:
    """Score every setting and write the files. Return the tables as text."""
    options = _parse(arguments)
    quiet_lightning()
    base = _data_settings(options)
    given: dict[str, Any] = vars(options) | {
        "data": [locate(argument, base) for argument in options.data],
        "trust_code": trusts_code(options.trust_code),
        "trust_data": options.trust_data == "true",
    }
    findings = evaluate(Request(*(given[name] for name in Request._fields)), choose_device(options.device))
    findings.write(options.output, [model.path for model in options.model])
    return "\n".join([*findings.plain(), f"Tables and page: {options.output}"])
