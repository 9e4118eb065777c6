"""The LightningCLI that parses experiments, and the order in which settings take effect.

Weakest first: the defaults, the config, the checkpoint, and flags on the command line.
"""

import argparse
import inspect
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import yaml
from jsonargparse import ArgumentError, set_parsing_settings
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from omegaconf.errors import OmegaConfBaseException

from hypmetric import checkpoints
from hypmetric.datamodules.settings import DataSettings
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.errors import InputError, listing, require, suggestion
from hypmetric.experiments.config_files import Config, flatten, load_recipe, nest, overlay, variant
from hypmetric.experiments.process import quiet_lightning
from hypmetric.experiments.tracking import WandbSettings
from hypmetric.heads.settings import ModelSettings
from hypmetric.tasks.pretraining import PretrainSettings

SECTIONS = {
    "data": DataSettings,
    "encoder": EncoderSettings,
    "pretrain": PretrainSettings,
    "model": ModelSettings,
    "wandb": WandbSettings,
}
TRAINER_DEFAULTS = {
    "max_epochs": 10,
    "devices": 1,
    "num_sanity_val_steps": -1,  # A whole validation before training makes the untrained head a candidate.
    "use_distributed_sampler": False,
    "log_every_n_steps": 10,
    "enable_model_summary": False,
}
# What may differ from a checkpoint, of the settings that shaped its weights.
EVALUATION_ONLY = ("model.threshold", "model.hard_share", "model.shortlist", "model.swap")
# What may differ too when training goes on from it.
RETRAINABLE = ("model.lr", "model.weight_decay", "model.dropout", "model.label_smoothing", "model.margin")


def _learned(key: str) -> bool:
    return key.startswith(("model.", "encoder.", "pretrain.")) and key not in EVALUATION_ONLY


class ExperimentCLI(LightningCLI):
    """Parses one experiment.

    Attributes:
        resolved: Every setting as plain values, with interpolations filled in.
        recipe: The flat config before flags, which checkpoints keep to tell a different config by.
        checkpoint: The contents of ``--ckpt_path``, if it was given.
    """

    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        quiet_lightning()
        set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
        self.command = command
        super().__init__(
            args=list(arguments),
            run=False,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            seed_everything_default=0,
            trainer_defaults=TRAINER_DEFAULTS,
            parser_kwargs={"prog": f"hypmetric {command}", "parser_mode": "omegaconf+", "exit_on_error": False},
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        task: Any = Literal["classification", "episodic"]
        add = parser.add_argument
        add("--experiment", type=str, default="custom", help="The name in results and in the default run folder.")
        add("--variant", type=str | None, help="A named set of model settings, such as euclidean or triplet.")
        add("--task", type=task, default="classification", help="Among all classes, or in few-shot episodes.")
        add("--run_dir", type=str | None, help="The run folder. By default runs/<experiment>-<hash of settings>.")
        add("--ckpt_path", type=str | None, help="A checkpoint, or a run folder for its best one.")
        add("--analysis", type=bool, default=True, help="Compute the report's figures after the test.")
        for name, settings in SECTIONS.items():
            parser.add_class_arguments(settings, name)
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        early = argparse.ArgumentParser(f"hypmetric {self.command}", add_help=False, allow_abbrev=False)
        early.add_argument("-c", "--config", action="append", default=[])
        early.add_argument("--ckpt_path")
        early.add_argument("--variant")
        given, flags = early.parse_known_args(args)
        self.recipe: Config = {}
        for name in given.config:
            self.recipe = overlay(self.recipe, load_recipe(name))
        base = self._with_checkpoint(given.ckpt_path or self.recipe.pop("ckpt_path", None))
        if given.variant is not None:
            base = overlay(base, variant(given.variant)) | {
                "variant": None if given.variant == "null" else given.variant
            }
        keys = [flag[2:].partition("=")[0] for flag in flags if flag.startswith("--")]
        base = overlay(base, {key: 0 for key in keys if key in ("model.threshold", "model.hard_share")})
        known = [*flatten(parser.get_defaults().as_dict()), *SECTIONS, "trainer", "help", "print_config"]
        for key in (*base, *keys):
            if ".".join(key.rstrip("+").split(".")[:2]) not in known:
                hint = suggestion(key, known) or f" `hypmetric {self.command} --help` lists them."
                raise InputError(f"There is no setting '{key}'.{hint}")
        try:
            self.config = parser.parse_args([f"--config={json.dumps(nest(base), ensure_ascii=False)}", *flags])
        except (ArgumentError, OmegaConfBaseException) as error:
            raise InputError(_one_line(error)) from error
        require(bool(base), f"Say which experiment: hypmetric {self.command} --config NAME. See `hypmetric list`.")

    def _with_checkpoint(self, path: str | None) -> Config:
        """The checkpoint's settings, under those in which the config differs from the one it came from."""
        self.checkpoint: dict[str, Any] | None = None
        if path is None:
            return self.recipe
        self.checkpoint_path = checkpoints.in_run_folder(Path(path).expanduser())
        self.checkpoint = checkpoints.load(self.checkpoint_path, "checkpoint")
        provenance = self.checkpoint.get("task", {}).get("provenance", {})
        require("config" in provenance, f"{path} is not from a run. Give a run's checkpoints/best.ckpt.")
        changes = {k: v for k, v in self.recipe.items() if provenance["recipe"].get(k, ...) != v and not _learned(k)}
        self.recipe = provenance["recipe"]
        return overlay(flatten(provenance["config"]), changes)

    def instantiate_classes(self) -> None:
        """Only the settings are built here. The data, the task and the Trainer wait for the run folder."""
        seed = self.config["seed_everything"]
        require(type(seed) is int, "seed_everything must be a whole number, since episodes are drawn from it.")
        self.resolved = self._plain_config()
        try:
            self.config_init = self.parser.instantiate(self.config)
        except (ValueError, TypeError) as error:
            raise InputError(_one_line(error)) from error
        if self.checkpoint is not None:
            stored = flatten(self.checkpoint["task"]["provenance"]["config"])
            fixed = [
                k for k, v in flatten(self.resolved).items() if (_learned(k) or k == "task") and stored.get(k, v) != v
            ]
            if self.command in ("fit", "run"):
                fixed = [key for key in fixed if key not in RETRAINABLE]
            require(
                not fixed, f"The checkpoint was trained with another {listing(fixed)}. Drop the flag, or train anew."
            )

    def _plain_config(self) -> Config:
        config = yaml.safe_load(self.parser.dump(self.config, skip_unset=False, format="yaml"))
        defaults = {name: p.default for name, p in inspect.signature(Trainer).parameters.items()} | TRAINER_DEFAULTS
        # Only what was changed, so that the file outlives arguments that Lightning drops.
        config["trainer"] = {k: v for k, v in config["trainer"].items() if v != defaults.get(k) or k == "max_epochs"}
        for key in ("data.root", "encoder.checkpoint"):  # So that the config runs from any folder.
            section, name = key.split(".")
            if config[section][name] is not None:
                config[section][name] = str(Path(config[section][name]).expanduser().absolute())
        return {key: value for key, value in config.items() if key not in ("run_dir", "ckpt_path")}


def _one_line(error: Exception) -> str:
    lines = [line.strip(" -") for line in str(error).splitlines() if line.strip()]
    text = re.sub(r"^Parser key \"(.+?)\":", r"\1:", " ".join(lines[:6]))
    return text if text.endswith(".") else f"{text}."
