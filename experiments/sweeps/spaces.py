"""The search space of a sweep: checking each parameter's values or distribution as W&B defines them, and drawing."""

import math
from collections.abc import Callable
from itertools import islice, product
from typing import Any

import numpy as np
import optuna
from scipy import stats

from hypmetric.errors import listing, require, suggestion
from hypmetric.experiments.configs.layers import Config
from hypmetric.runtime import limits

Space = dict[str, Any]  # One parameter's entry in a sweep file, such as {"min": 1, "max": 8}.
DEFAULT_COUNT = 20  # How many settings a random or Bayesian search tries.
SAMPLED = 128  # How many settings are looked at to see whether each parameter has an effect in any.
LARGEST_EXPONENT = 700  # Not far above this, `exp` overflows a float.
# The quantile function of each distribution that Optuna lacks. With `q_` before its name, draws are rounded to `q`.
QUANTILES: dict[str, Callable[[Space, float], float]] = {
    "normal": lambda s, share: stats.norm.ppf(share, s.get("mu", 0), s.get("sigma", 1)),
    "log_normal": lambda s, share: np.exp(QUANTILES["normal"](s, share)),
    "beta": lambda s, share: stats.beta.ppf(share, s.get("a", 1), s.get("b", 1)),
    "inv_log_uniform": lambda s, share: math.exp(-s["max"] + share * (s["max"] - s["min"])),
    "inv_log_uniform_values": lambda s, share: s["min"] * (s["max"] / s["min"]) ** share,
}
BOUNDED = ("int_uniform", "uniform", "log_uniform", "log_uniform_values", "inv_log_uniform", "inv_log_uniform_values")
LISTED = ("constant", "categorical", "categorical_w_probabilities")
DISTRIBUTIONS = tuple(dict.fromkeys((*BOUNDED, *QUANTILES)))
NUMBERS = ("min", "max", "q", "mu", "sigma", "a", "b")
KEYS = ("value", "values", "probabilities", "distribution", *NUMBERS)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _kind(space: Space) -> str:
    """Return the name of the distribution. As in W&B, bounds that are both integers imply ``int_uniform``."""
    whole = type(space.get("min")) is int and type(space.get("max")) is int
    return str(space.get("distribution") or ("int_uniform" if whole else "uniform"))


def _listed(space: Space) -> Any:
    """Return the values that the parameter lists, or ``None`` if it is drawn from a distribution."""
    return [space["value"]] if "value" in space else space.get("values")


def check(name: str, space: Space) -> None:
    """Refuse a parameter that cannot be drawn, before any trial runs."""
    about = f"The sweep parameter '{name}'"
    for key in space:
        remedy = f"{suggestion(str(key), KEYS)} Use {listing(KEYS, 20)}."
        require(key in KEYS, f"{about} has the unknown key '{key}'.{remedy}")
    if "value" in space or "values" in space or _kind(space) in LISTED:
        values = _listed(space)
        require(isinstance(values, list) and bool(values), f"List the `values` of '{name}'.")
        weights = space.get("probabilities", [1] + [0] * (len(values) - 1))
        sound = isinstance(weights, list) and len(weights) == len(values) and all(map(_is_number, weights))
        remedy = "needs one of its `probabilities` for each value, and they must add up to 1."
        require(sound and min(weights) >= 0 and math.isclose(sum(weights), 1, abs_tol=1e-3), f"{about} {remedy}")
        return
    kind = _kind(space).removeprefix("q_")
    require(kind in DISTRIBUTIONS, f"{about} cannot be drawn from {kind}. Use {listing(DISTRIBUTIONS, 20)}.")
    require(all(_is_number(space.get(key, 1)) for key in NUMBERS), f"{about} needs numbers for {listing(NUMBERS)}.")
    require(all(space.get(key, 1) > 0 for key in ("q", "sigma", "a", "b")), f"{about} needs q, sigma, a and b above 0.")
    if kind in BOUNDED:
        low, high = space.get("min", math.inf), space.get("max", -math.inf)
        require(low <= high, f"{about} needs `values`, or a `min` that is not above its `max`.")
        require(low > 0 or not kind.endswith("_values"), f"{about} needs a `min` above 0 for {kind}.")
        require(
            not kind.endswith("log_uniform") or max(-low, high) <= LARGEST_EXPONENT,
            f"{about} has {kind}, whose bounds are logarithms, and exp({high}) is too large. Use {kind}_values.",
        )


def choices(name: str, space: Space) -> list[Any]:
    """Return every value that a parameter takes in a grid. As in W&B, ``q_uniform`` stops short of ``max``."""
    require("probabilities" not in space, f"'{name}' runs with each of its values. Drop its `probabilities`.")
    values = _listed(space)
    if values:
        return list(values)
    require(_kind(space) in ("int_uniform", "q_uniform"), f"List the `values` of '{name}'.")
    step, end = (1, space["max"] + 1) if _kind(space) == "int_uniform" else (space.get("q", 1), space["max"])
    count = math.ceil(round((end - space["min"]) / step, 9))  # Rounding must not add a step at the very end.
    limits.require_at_most(f"The number of values of '{name}'", count, limits.GRID)
    require(count > 0, f"'{name}' has no value below its `max`. Raise that.")
    return [round(space["min"] + number * step, 12) for number in range(count)]


def draw(trial: optuna.Trial, name: str, space: Space) -> Any:
    """Draw one value of a parameter for a trial of a random or Bayesian search."""
    if "probabilities" in space:
        bounds = np.cumsum(space["probabilities"])
        return space["values"][bounds[:-1].searchsorted(trial.suggest_float(name, 0, bounds[-1]), "right")]
    values = _listed(space)
    if values:
        return values[trial.suggest_categorical(name, range(len(values)))]
    if _kind(space) == "int_uniform":
        return trial.suggest_int(name, int(space["min"]), int(space["max"]))
    kind = _kind(space).removeprefix("q_")
    if kind in QUANTILES:
        # The quantiles at exactly 0 and 1 may be infinite, so those ends are left out.
        value = float(QUANTILES[kind](space, trial.suggest_float(name, 1e-9, 1 - 1e-9)))
    else:
        value = trial.suggest_float(name, space["min"], space["max"], log=kind == "log_uniform_values")
        value = math.exp(value) if kind == "log_uniform" else value
    require(math.isfinite(value), f"'{name}' was drawn as infinity. Its `mu` and `sigma` are those of a logarithm.")
    return round(value / space.get("q", 1)) * space.get("q", 1) if kind != _kind(space) else value


def require_feasible(method: str, spaces: dict[str, Space], count: int | None) -> None:
    """Refuse a search of more settings than could ever run."""
    size = math.prod(len(choices(name, space)) for name, space in spaces.items()) if method == "grid" else count or 0
    limits.require_at_most("The number of settings in a sweep", min(size, count or size), limits.GRID)


def some_settings(method: str, spaces: dict[str, Space]) -> list[Config]:
    """Return up to ``SAMPLED`` different settings, drawn at random from all over the search space."""
    if method == "grid":
        spaces = {name: {"values": choices(name, space)} for name, space in spaces.items()}
    return list({repr(setting): setting for setting in listed_settings("random", spaces, SAMPLED)}.values())


def listed_settings(method: str, spaces: dict[str, Space], count: int | None) -> list[Config]:
    """Return up to ``count`` settings of a grid or of a random search. They are the same at every call."""
    if method == "grid":
        grid = product(*(choices(name, space) for name, space in spaces.items()))
        return [dict(zip(spaces, values, strict=True)) for values in islice(grid, count)]
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    trials = (study.ask() for _ in range(count or DEFAULT_COUNT))
    return [{name: draw(trial, name, space) for name, space in spaces.items()} for trial in trials]
