"""The user's own head, encoder and data in a config: LightningCLI's ``class_path`` and ``init_args``.

They stay plain values until they are built, because jsonargparse would import them while it parses.
"""

import json
import re
from typing import Any

from omegaconf import OmegaConf

from hypmetric.errors import InputError, require
from hypmetric.experiments.configs.layers import Config
from hypmetric.experiments.parsing.flags import Flag
from hypmetric.runtime.own_code import OwnCode

HELP = (
    "Your own classes: --model.head mine.Head, --encoder.class_path mine.Network and --data.class_path mine.Data, "
    "with arguments such as --model.head.init_args.width 8. Modules in the working folder are found."
)
HEAD = "model.head"
KEY = re.compile(r"(model\.head\b|(?:encoder|data)(?=\.class_path|\.init_args))\.?(.*)")  # The section, and the rest.

Classes = dict[str, OwnCode]  # `model.head`, `encoder` or `data` → what it names. An empty path names nothing.


def yaml_value(text: str | None) -> Any:
    """Read a flag's text as YAML, with ``1e-4`` as a number."""
    try:
        return OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text or ''}"]))["value"]  # type: ignore[index, call-overload]
    except Exception as error:
        raise InputError(f"{text} is not valid YAML. Put it in quotation marks.") from error


def _class_first(setting: tuple[str, Any]) -> tuple[bool, int]:
    """Order a class before its arguments, and a dictionary of them before single ones."""
    inner = KEY.findall(setting[0])[0][1]
    return inner not in ("", "class_path"), inner != "init_args"


def key_by_key(flag: Flag) -> list[Flag]:
    """Turn a flag that gives a whole section, such as ``--model '{head: cosine}'``, into one flag for each key."""
    if flag.key not in ("model", "encoder", "data") or not isinstance(section := yaml_value(flag.text), dict):
        return [flag]
    return [Flag(f"{flag.key}.{key}", v if isinstance(v, str) else json.dumps(v)) for key, v in section.items()]


def named_classes(config: Config, flags: list[Flag]) -> Classes:
    """Return the class and the arguments of each section that has either, from a flat config and then its flags."""
    classes: Classes = {}
    given = [(key, yaml_value(text)) for key, text in flags if KEY.fullmatch(key)]
    layers = [[(key, value) for key, value in config.items() if KEY.fullmatch(key)], given]
    for key, value in (pair for layer in layers for pair in sorted(layer, key=_class_first)):
        section, inner = KEY.findall(key)[0]
        path, arguments, _ = classes.get(section, OwnCode("", {}))
        if inner not in ("", "class_path"):
            name = inner.removeprefix("init_args").removeprefix(".")
            require(bool(name) or isinstance(value or {}, dict), f"{key} takes a dictionary, such as '{{width: 8}}'.")
            classes[section] = OwnCode(path, (arguments or {}) | ({name: value} if name else value or {}))
        elif section == HEAD and not value:
            raise InputError("model.head needs a name. `hypmetric list --heads` shows them.")
        elif value != path:  # Another class starts without the arguments of the one before.
            classes[section] = OwnCode.of(value if isinstance(value, dict) else str(value or ""))
    return {section: own for section, own in classes.items() if own.class_path or own.init_args}


def as_config(classes: Classes) -> Config:
    """Return the classes as flat keys of a config. This is the inverse of ``named_classes``."""
    config: Config = {}
    for section, (path, arguments, _) in classes.items():
        if section == HEAD:
            config[section] = {"class_path": path, "init_args": arguments} if arguments else path
        else:
            config |= {f"{section}.class_path": path, f"{section}.init_args": arguments}
    return config
