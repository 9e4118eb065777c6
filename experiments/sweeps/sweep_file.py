"""Reading and checking a sweep file in W&B's own format."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hypmetric.errors import InputError, listing, require, suggestion
from hypmetric.experiments.configs.catalog import locate
from hypmetric.experiments.configs.layers import read_yaml
from hypmetric.experiments.parsing.flags import Flag, read_flags, with_experiment_flag
from hypmetric.experiments.sweeps.spaces import Space, check
from hypmetric.runtime.console import log

METRIC = "validate/accuracy"
KEYS = ("method", "command", "parameters", "metric", "run_cap", "program", "name", "description", "project", "entity")
FOR_THE_AGENT = ("early_terminate", "controller", "scheduler", "launch_scheduler", "job")
_VARIABLE = re.compile(r"\$\{envvar:(\w*)\}")


class SweepFile(NamedTuple):
    """What a sweep file asks for.

    Attributes:
        name: The file's name without its suffix.
        method: ``grid``, ``random`` or ``bayes``.
        arguments: The flags of the file's ``command``, of which the first is ``--config``.
        parameters: The values or the distribution of each swept parameter, by its dotted name.
        run_cap: The greatest number of runs, with every seed counted.
        logging: The flags that pass the file's ``project`` and ``entity`` on to W&B.
        is_redirected: Whether it runs on another experiment than its own.
    """

    name: str
    method: str
    arguments: list[str]
    parameters: dict[str, Space]
    run_cap: int | None
    logging: list[str]
    is_redirected: bool = False


def _flat(parameters: Any, prefix: str = "") -> Iterator[tuple[str, Space]]:
    """Yield each parameter with its dotted name, after checking it. W&B lets ``parameters`` nest."""
    require(isinstance(parameters, dict) and bool(parameters), "A sweep needs `parameters`, each with its `values`.")
    for name, space in parameters.items():
        require(isinstance(space, dict), f"The sweep parameter '{name}' needs `value`, `values`, or `min` and `max`.")
        if "parameters" in space:
            yield from _flat(space["parameters"], f"{prefix}{name}.")
        else:
            check(f"{prefix}{name}", space)
            yield f"{prefix}{name}", space


def _arguments(path: Path, command: Any, experiments: Sequence[str], swept: Collection[str]) -> list[str]:
    """Return the flags that follow ``run`` in the file's ``command``. Any ``experiments`` replace its first config."""

    def variable(match: re.Match[str]) -> str:
        require(match[1] in os.environ, f"{path} asks for the environment variable {match[1]}. Set it.")
        return os.environ[match[1]]

    words = [_VARIABLE.sub(variable, str(word)) for word in command] if isinstance(command, list) else []
    start = next((place for place, word in enumerate(words) if word in ("run", "fit")), None)
    if start is None:
        raise InputError(f"{path} needs a `command` such as [hypmetric, run, cifar100, '${{args}}'].")
    arguments = words[start + 1 :]
    swept_at = next((place for place, word in enumerate(arguments) if word.startswith("${args")), len(arguments))
    before, after = arguments[:swept_at], [word for word in arguments[swept_at:] if not word.startswith("${args")]
    flags = read_flags(with_experiment_flag([*before, *after]))
    configs, rest = [flag for flag in flags if flag.key == "config"], [flag for flag in flags if flag.key != "config"]
    if experiments:
        configs[:1] = [Flag("config", name) for name in experiments]
    require(bool(configs), f"The command of {path} names no experiment. Add one after `run`.")
    require(
        all(flag.key != "run_dir" for flag in rest), f"Each trial gets a folder of its own. Drop --run_dir from {path}."
    )
    pinned = [word for word in after if word.partition("=")[0].removeprefix("--") in swept]
    if pinned:
        raise InputError(f"In {path}, {pinned[0]} follows ${{args}}, and would replace the swept values. Remove it.")
    return list(map(str, [*configs, *rest]))


def read_sweep(name: str, experiments: Sequence[str] = ()) -> SweepFile:
    """Read a shipped sweep by its name, or a file by its path. ``experiments`` replace the one that it runs."""
    path = locate("sweep", name)
    contents = read_yaml(path)
    method, cap, metric = contents.get("method"), contents.get("run_cap"), contents.get("metric") or {}
    require(method in ("grid", "random", "bayes"), f"{path} needs a `method`: grid, random or bayes.")
    require(cap is None or (type(cap) is int and cap > 0), f"In {path}, `run_cap` must be a whole number above 0.")
    named = isinstance(metric, dict) and metric.get("name", METRIC) == METRIC
    require(
        named and (not metric or metric.get("goal") == "maximize"),  # With no goal, W&B would minimise the accuracy.
        f"Sweeps are ranked on validation data only. In {path}, write metric: {{name: {METRIC}, goal: maximize}}.",
    )
    unused = [key for key in contents if key in FOR_THE_AGENT] + (["metric.target"] if "target" in metric else [])
    if unused:
        log.warning("%s has %s, which only `wandb agent` follows. Every trial runs to its end.", path, listing(unused))
    for key in contents.keys() - {*KEYS, *FOR_THE_AGENT}:
        log.warning("%s has the key '%s', which is not used.%s", path, key, suggestion(key, KEYS))
    parameters = dict(_flat(contents.get("parameters")))
    arguments = _arguments(path, contents.get("command"), experiments, parameters)
    logging = [f"--wandb.{key}={contents[key]}" for key in ("project", "entity") if contents.get(key)]
    return SweepFile(path.stem, str(method), arguments, parameters, cap, logging, bool(experiments))
