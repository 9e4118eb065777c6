"""The configs and the results of older runs."""

from typing import Any

# Settings that a config of an earlier format lacks, with the values that its run had in effect.
UNSTATED = {
    "data.keep_copies_together": False,  # Since format 3.
    "data.group_level": 0,
    "data.test_seed": None,  # Since format 4.
    "data.allow_overlap": True,
    "data.allow_ambiguous": True,
    "data.protocol": "standard",
    "model.scheduler_interval": "epoch",
    "model.support_metric": False,
}
TRUST_DATA = "test a run of an earlier version although it cannot tell which of these images it was trained on"
RENAMED_HEADS = {"protonet": "hyp_protonet", "protonet_control": "hyp_protonet_control"}
HEADS_IN_RESULTS = ("head", "heads", "gain", "gains", "controls", "preparation", "levels")


def with_new_names(value: Any) -> Any:
    """Rename the heads in a name, or in the keys and values of lists and dictionaries that hold only heads' names."""
    if isinstance(value, dict):
        renamed = {with_new_names(key): with_new_names(inner) for key, inner in value.items()}
        return renamed | {key: value[key] for key in value.keys() & {"options"}}  # Those may be the user's own.
    if isinstance(value, list):
        return list(map(with_new_names, value))
    return RENAMED_HEADS.get(value, value) if isinstance(value, str) else value


def upgraded_settings(model: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a ``model`` section, or flat keys that start with ``prefix``, with today's names for the heads."""

    def renamed(entry: Any) -> Any:
        if isinstance(entry, list):
            return list(map(renamed, entry))
        return RENAMED_HEADS.get(entry, entry) if isinstance(entry, str) else entry  # A dictionary is the user's own.

    return model | {key: renamed(model[key]) for key in (f"{prefix}head", f"{prefix}controls") if key in model}


def with_renamed_heads(config: dict[str, Any]) -> dict[str, Any]:
    """Return a run's nested config with today's names for the heads."""
    is_a_section = isinstance(config.get("model"), dict)
    return config | {"model": upgraded_settings(config["model"])} if is_a_section else config


def upgraded_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return a run's nested config as it would be written today, with the values that it had in effect."""
    config = dict(with_renamed_heads(config))
    for key, value in UNSTATED.items():
        section, name = key.split(".")
        if isinstance(config.setdefault(section, {}), dict):
            config[section] = {name: value} | config[section]
    return config


def upgraded_results(results: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of a ``results.json`` with today's names, and with the entries that older runs lack."""
    results = results | {key: with_new_names(results[key]) for key in HEADS_IN_RESULTS if key in results}
    results["data"] = {"test_classes": results["data"]["classes"]} | results["data"]
    results["validation"] = {"earlier_steps": 0} | results["validation"]
    return results
