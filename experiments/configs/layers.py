"""Reading YAML configs, and working with them as flat dotted keys."""

from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import OmegaConf

from hypmetric.errors import InputError, require, suggestion
from hypmetric.experiments.configs.catalog import FOLDERS, locate, shipped
from hypmetric.files.destinations import RUN_HEADER
from hypmetric.files.text import read_text
from hypmetric.formats.older_configs import upgraded_config, with_renamed_heads
from hypmetric.models.settings import TASK_DEFAULTS, displaced_by

Config = dict[str, Any]

NETWORK = "with_a_network"  # Settings that a config on plain pixels holds back until a network is asked for.
WHOLE = ("optimizer", "lr_scheduler")  # Classes with their arguments, which are no sections.


class Stated(NamedTuple):
    """What one config file of the user's says.

    Attributes:
        own: The flat settings that stand in the file itself.
        below: What they replace, from the files that it extends.
        is_of_a_run: Whether it is a run's record, which lists every setting whether it had an effect or not.
    """

    own: Config
    below: Config
    is_of_a_run: bool


def read_yaml(path: Path) -> Config:
    """Read a YAML mapping, with ``1e-4`` as a number and ``${...}`` left for later."""
    text = read_text(path)
    try:
        value = OmegaConf.to_container(OmegaConf.create(text))
    except Exception as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold `key: value` settings. Correct it.")
    return {str(key): item for key, item in value.items()}


def read_run_config(folder: Path) -> Config:
    """Read the ``config.yaml`` of a run folder, with today's names."""
    return with_renamed_heads(read_yaml(folder / "config.yaml"))


def flatten(config: Config) -> Config:
    """Turn ``{"model": {"rank": 4}}`` into ``{"model.rank": 4}``. Deeper values, such as a logger's, stay whole."""
    flat: Config = {}
    for section, values in config.items():
        if isinstance(values, dict) and section not in WHOLE:
            flat |= {f"{section}.{key}": value for key, value in values.items()}
        else:
            flat[section] = values
    return flat


def nest(flat: Config) -> Config:
    """Turn dotted keys back into sections. This is the inverse of ``flatten``."""
    config: Config = {}
    for key, value in flat.items():
        section, dot, name = key.partition(".")
        if dot:
            config.setdefault(section, {})[name] = value
        else:
            config[key] = value
    return config


def making_way(base: Config, changes: Config) -> Config:
    """Return flat ``base`` without the settings that flat ``changes`` exclude, such as a class where a name comes."""
    cleared = displaced_by(changes, "model.")
    for section, name in (("encoder", "name"), ("data", "dataset")):
        path = f"{section}.class_path"
        if path in base and changes.get(path, None if f"{section}.{name}" in changes else base[path]) != base[path]:
            cleared |= dict.fromkeys((path, f"{section}.init_args"))
    return with_network(base, changes) | cleared


def overlay(base: Config, changes: Config) -> Config:
    """Put flat ``changes`` over flat ``base``."""
    return making_way(base, changes) | changes


def with_network(base: Config, changes: Config) -> Config:
    """Return ``base``, with its held-back settings in force if the flat ``changes`` ask for a network."""
    naming = ("encoder.name", "encoder.checkpoint", "encoder.class_path", "pretrain.")
    held = {key: value for key, value in base.items() if key.startswith(f"{NETWORK}.")}
    if not held:
        return base
    rest = {key: value for key, value in base.items() if key not in held}
    if changes.get("encoder.name") == "identity":
        return rest
    waiting = {key: value for key, value in flatten(nest(held)[NETWORK]).items() if key not in changes}
    asks = any(key == "encoder" or key.startswith(naming) for key in changes)
    return rest | (waiting if asks else flatten({NETWORK: nest(waiting)}))


def look_up(flat: Config, key: str) -> Any:
    """Return the value of a flat key, or of a flag that reaches into one, such as ``optimizer.lr``."""
    outer, dot, name = key.rpartition(".")
    if key in flat or not dot:
        return flat.get(key)
    whole = look_up(flat, outer)
    return whole.get(name, (whole.get("init_args") or {}).get(name)) if isinstance(whole, dict) else None


def variant(name: str | None) -> Config:
    """Return the flat settings of a named variant of the head."""
    if name in (None, "null"):
        return {}
    known = read_yaml(FOLDERS["experiment"] / "_variants.yaml")
    require(name in known, f"Unknown variant '{name}'.{suggestion(str(name), known)} Use {', '.join(known)}.")
    return flatten({"model": known[str(name)]})


def load_config(
    name: str, task: str | None, stated: list[Stated], beside: Path = Path(), _chain: tuple[Path, ...] = ()
) -> Config:
    """Read an experiment as flat keys, over those of its ``variant`` and of what it ``extends``.

    Where it says ``task_defaults``, the default head of ``task`` goes in: the task that will really run. What the
    user's own files say is added to ``stated``.
    """
    path = locate("experiment", name, beside)
    require(path.resolve() not in _chain, f"{path} extends itself. Remove one `extends`.")
    sections = {key: value for key, value in read_yaml(path).items() if value is not None or "." in key}
    for key in sections.keys() & {"data", "encoder", "pretrain", "model", "trainer", "wandb"}:
        remedy = "Indent `name: value` lines under it."
        settings = isinstance(sections[key], dict) or str(sections[key]).endswith((".yaml", ".yml", ".json"))
        require(settings, f"In {path}, `{key}` must hold settings, not {sections[key]!r}. {remedy}")
    parents = sections.pop("extends", [])
    is_of_a_run = path.read_bytes().startswith(RUN_HEADER.encode().strip())
    if is_of_a_run:
        sections = upgraded_config(sections)
    config: Config = {}
    for parent in parents if isinstance(parents, list) else [parents]:
        config = overlay(config, load_config(str(parent), task, stated, path.parent, (*_chain, path.resolve())))
    if sections.pop("task_defaults", False):
        config = overlay(config, flatten({"model": TASK_DEFAULTS.get(str(task), {})}))
    if name not in shipped("experiment", with_bases=True):
        stated.append(Stated(flatten(sections), config, is_of_a_run))
    own_name = name if name in shipped("experiment") else path.stem
    return overlay(overlay(config | {"experiment": own_name}, variant(sections.get("variant"))), flatten(sections))


def load_configs(names: list[str], task: str | None = None) -> tuple[Config, list[Stated]]:
    """Read several configs, each over the one before. A ``task`` that a flag gives replaces theirs.

    Also returns what each of the user's own files says.
    """

    def merged(task: str | None) -> tuple[Config, list[Stated]]:
        config: Config = {}
        stated: list[Stated] = []
        for name in names:
            in_this: list[Stated] = []
            loaded = load_config(name, task, in_this)
            stated += [one._replace(below=config | one.below) for one in in_this]
            config = overlay(config, loaded)
        return config, stated

    return merged(task or merged(None)[0].get("task", "classification"))
