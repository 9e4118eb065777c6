"""Reading YAML configs, and working with them as flat dotted keys."""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from hypmetric.datamodules.readers.tables import read_text
from hypmetric.errors import InputError, require, suggestion
from hypmetric.experiments.catalog import FOLDERS, locate, shipped

Config = dict[str, Any]


def read_yaml(path: Path) -> Config:
    """A YAML mapping, with ``1e-4`` as a number and ``${...}`` left for later."""
    text = read_text(path).rstrip("\x1a")
    try:
        value = OmegaConf.to_container(OmegaConf.create(text))
    except Exception as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold `key: value` settings. Correct it.")
    return {str(key): item for key, item in value.items()}


def flatten(config: Config) -> Config:
    """``{"model": {"rank": 4}}`` → ``{"model.rank": 4}``. Deeper values, such as a logger's, stay whole."""
    flat: Config = {}
    for section, values in config.items():
        flat |= {f"{section}.{key}": v for key, v in values.items()} if isinstance(values, dict) else {section: values}
    return flat


def nest(flat: Config) -> Config:
    """The inverse of ``flatten``."""
    config: Config = {}
    for key, value in flat.items():
        section, dot, name = key.partition(".")
        if dot:
            config.setdefault(section, {})[name] = value
        else:
            config[key] = value
    return config


def overlay(base: Config, changes: Config) -> Config:
    """Flat ``changes`` over flat ``base``. A threshold replaces a hard share, and the reverse."""
    pair = ("model.threshold", "model.hard_share")
    cleared = dict.fromkeys(pair) if any(changes.get(key) is not None for key in pair) else {}
    return base | cleared | changes


def variant(name: str | None) -> Config:
    """The flat settings of a named variant of the head."""
    if name in (None, "null"):
        return {}
    known = read_yaml(FOLDERS["experiment"] / "_variants.yaml")
    require(name in known, f"Unknown variant '{name}'.{suggestion(str(name), known)} Use {', '.join(known)}.")
    return flatten({"model": known[str(name)]})


def load_recipe(name: str, beside: Path = Path(), _chain: tuple[Path, ...] = ()) -> Config:
    """An experiment as flat keys, over those of its ``variant`` and of what it ``extends``."""
    path = locate("experiment", name, beside)
    require(path.resolve() not in _chain, f"{path} extends itself. Remove one `extends`.")
    sections = {key: value for key, value in read_yaml(path).items() if value is not None or "." in key}
    parents = sections.pop("extends", [])
    recipe: Config = {}
    for parent in parents if isinstance(parents, list) else [parents]:
        recipe = overlay(recipe, load_recipe(str(parent), path.parent, (*_chain, path.resolve())))
    own_name = name if name in shipped("experiment") else path.stem
    return overlay(overlay(recipe | {"experiment": own_name}, variant(sections.get("variant"))), flatten(sections))
