"""Sweep files in W&B's own format, and the settings that they ask for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import optuna

from hypmetric.errors import InputError, require
from hypmetric.experiments.catalog import locate
from hypmetric.experiments.config_files import Config, read_yaml

SEED = "seed_everything"
METRIC = "validate/accuracy"
DEFAULT_COUNT = 20


@dataclass(frozen=True)
class SweepFile:
    """``arguments`` are the command's own, between ``run`` and ``${args}``."""

    name: str
    method: str
    arguments: list[str]
    parameters: dict[str, dict[str, Any]]
    count: int | None


def _flat(parameters: Any, prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    require(isinstance(parameters, dict) and bool(parameters), "A sweep needs `parameters`, each with its `values`.")
    for name, space in parameters.items():
        require(isinstance(space, dict), f"The sweep parameter '{name}' needs `value`, `values`, or `min` and `max`.")
        yield from (
            _flat(space["parameters"], f"{prefix}{name}.") if "parameters" in space else [(prefix + name, space)]
        )


def read_sweep(name: str) -> SweepFile:
    """A shipped sweep by its name, or a file."""
    path = locate("sweep", name)
    contents = read_yaml(path)
    method, command = contents.get("method"), [str(word) for word in contents.get("command") or ()]
    require(method in ("grid", "random", "bayes"), f"{path} needs a `method`: grid, random or bayes.")
    start = next((i for i, word in enumerate(command) if word in ("run", "fit")), None)
    if start is None:
        raise InputError(f"{path} needs a `command` such as [hypmetric, run, cifar100, '${{args}}'].")
    metric = contents.get("metric") or {}
    require(
        metric.get("name", METRIC) in (METRIC, "val/accuracy") and metric.get("goal", "maximize") == "maximize",
        f"Sweeps are ranked on validation data only. In {path}, make the metric {METRIC} and its goal maximize.",
    )
    arguments = [word for word in command[start + 1 :] if not word.startswith("${")]
    if arguments and not arguments[0].startswith("-"):
        arguments.insert(0, "--config")
    return SweepFile(
        path.stem, str(method), arguments, dict(_flat(contents.get("parameters"))), contents.get("run_cap")
    )


def choices(name: str, space: dict[str, Any]) -> list[Any]:
    """Every value of a parameter that has a finite set of them."""
    if "value" in space:
        return [space["value"]]
    if (
        type(space.get("min")) is int
        and type(space.get("max")) is int
        and space.get("distribution") in (None, "int_uniform")
    ):
        return list(range(space["min"], space["max"] + 1))
    require(isinstance(space.get("values"), list) and bool(space["values"]), f"List the `values` of '{name}'.")
    return list(space["values"])


def _suggest(trial: optuna.Trial, name: str, space: dict[str, Any]) -> Any:
    if "value" in space or "values" in space:
        values = choices(name, space)
        return values[trial.suggest_categorical(name, range(len(values)))]
    low, high = space.get("min"), space.get("max")
    if not isinstance(low, int | float) or not isinstance(high, int | float) or low > high:
        raise InputError(f"The sweep parameter '{name}' needs `values`, or a `min` that is not above its `max`.")
    kind = space.get("distribution") or ("int_uniform" if isinstance(low, int) and isinstance(high, int) else "uniform")
    if kind == "int_uniform":
        return trial.suggest_int(name, int(low), int(high))
    plain = kind.removeprefix("q_")
    require(
        plain in ("uniform", "log_uniform") or (plain == "log_uniform_values" and low > 0),
        f"'{name}' cannot be drawn from {kind}. Use uniform, int_uniform, or log_uniform_values above 0.",
    )
    value = trial.suggest_float(name, low, high, log=plain == "log_uniform_values")
    value = math.exp(value) if plain == "log_uniform" else value  # W&B takes that one's bounds as logarithms.
    return round(value / space.get("q", 1)) * space.get("q", 1) if kind != plain else value


def search(
    method: str, spaces: dict[str, dict[str, Any]], count: int | None, score: Callable[[Config], float | None]
) -> None:
    """Call ``score`` on each setting. It returns the validation accuracy, or ``None`` for a failure.

    The samplers are seeded, so running again asks for the same settings. That is all that resuming needs.
    """
    if method == "grid":
        for values in list(product(*(choices(name, space) for name, space in spaces.items())))[:count]:
            score(dict(zip(spaces, values, strict=True)))
        return
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    samplers = optuna.samplers
    sampler = samplers.TPESampler(n_startup_trials=5, seed=0) if method == "bayes" else samplers.RandomSampler(seed=0)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for _ in range(count or DEFAULT_COUNT):
        trial = study.ask()
        value = score({name: _suggest(trial, name, space) for name, space in spaces.items()})
        study.tell(trial, value, optuna.trial.TrialState.FAIL if value is None else None)
