"""The LightningCLI that parses experiments, and the order in which settings take effect.

Each of these replaces the ones before it: the defaults, the config, the checkpoint, and flags on the command line.
The first three are merged as flat keys, and then parsed once together with the flags.
"""

import inspect
import json
import re
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal

import torch
import yaml
from jsonargparse import ArgumentError, set_parsing_settings
from jsonargparse.typing import register_type
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hypmetric.datamodules.settings import (
    OF_THE_CUT,
    OF_TRAINING_EPISODES,
    DataSettings,
    dataset_at,
    idle_data_settings,
)
from hypmetric.datamodules.standard.benchmarks import brings_its_test
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.errors import InputError, listing, require, suggestion
from hypmetric.experiments.configs import layers
from hypmetric.experiments.configs.layers import WHOLE, Config, flatten, nest, overlay
from hypmetric.experiments.parsing import own_classes, trust
from hypmetric.experiments.parsing.flags import Flag, read_flags, with_experiment_flag
from hypmetric.experiments.parsing.own_classes import HEAD
from hypmetric.experiments.parsing.parser_errors import one_line
from hypmetric.experiments.parsing.wishes import Wishes
from hypmetric.experiments.records.tracking import WandbSettings
from hypmetric.formats import checkpoints
from hypmetric.formats.older_configs import TRUST_DATA
from hypmetric.models import settings as head_settings
from hypmetric.models.idle_settings import idle_model_settings, sample_head
from hypmetric.models.settings import ModelSettings
from hypmetric.pretraining.task import PretrainSettings
from hypmetric.runtime import limits
from hypmetric.runtime.console import log
from hypmetric.runtime.idle import IdleSettings, idle, refuse_idle
from hypmetric.runtime.own_code import OwnCode, stored_code
from hypmetric.runtime.process import find_modules_here, quiet_lightning
from hypmetric.selection.making import OWN_HEAD
from hypmetric.selection.own_controls import own_among
from hypmetric.selection.table import HEADS

SECTIONS = {
    "data": DataSettings,
    "encoder": EncoderSettings,
    "pretrain": PretrainSettings,
    "model": ModelSettings,
    "wandb": WandbSettings,
}
OF_A_FIT = ("max_epochs", "max_steps", "gradient_clip_val", "accumulate_grad_batches", "limit_train_batches")
TRAINER_DEFAULTS = {
    "max_epochs": 10,
    "devices": 1,
    "num_sanity_val_steps": -1,  # A whole validation before training makes the untrained head a candidate.
    "use_distributed_sampler": False,
    "log_every_n_steps": 10,
    "enable_model_summary": False,
    "enable_autolog_hparams": False,  # The run folder and W&B get the whole config.
}
ON_A_CLUSTER = " --launcher slurm submits it as a job, with sbatch's options as in --slurm.partition gpu."
CHOOSING = ("config", "ckpt_path", "variant", "trust_code")  # The flags that decide what is merged.
EVALUATION_ONLY = tuple(f"model.{name}" for name in head_settings.EVALUATION_ONLY)
RETRAINABLE = tuple(f"model.{name}" for name in head_settings.RETRAINABLE)


def _learned(key: str) -> bool:
    return key.startswith(("model.", "encoder.", "pretrain.")) and key not in EVALUATION_ONLY


class ExperimentCLI(LightningCLI):
    """Parses one experiment.

    Attributes:
        resolved: Every setting as plain values, with interpolations filled in.
        from_files: The flat config before flags, which checkpoints keep to tell a different config by.
        classes: The user's own head, controls, encoder and data, where there are any.
        checkpoint: The contents of ``--ckpt_path``, if it was given.
        left_out: For each of its settings, the classes that were not trusted.
        wishes: Which settings the user has asked for.
        idle: Those of them that have no effect. Unless it is ``lenient``, as in a sweep's trial, they are refused.
    """

    def __init__(self, command: str, arguments: Sequence[str], lenient: bool = False) -> None:
        quiet_lightning()
        set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
        register_type(torch.device, str, torch.device)  # SWA has one, which could not be written into config.yaml.
        self.command, self._lenient = command, lenient
        super().__init__(
            args=list(arguments),
            run=False,
            save_config_callback=None,
            load_from_checkpoint_support=False,
            seed_everything_default=0,
            trainer_defaults=TRAINER_DEFAULTS,
            parser_kwargs={
                "prog": f"hypmetric {command}",
                "epilog": own_classes.HELP + (ON_A_CLUSTER if self.trains else ""),
                "parser_mode": "omegaconf+",
                "exit_on_error": False,
            },
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        task: Any = Literal["classification", "episodic"]
        add = parser.add_argument
        add("--experiment", type=str, default="custom", help="The name in results and in the default run folder.")
        add("--variant", type=str | None, help="A named set of model settings, such as euclidean or triplet.")
        add("--task", type=task, default="classification", help="Among all classes, or in few-shot episodes.")
        add("--run_dir", type=str | None, help="The run folder. By default runs/<experiment>-<hash of settings>.")
        add("--ckpt_path", type=str | None, help="A checkpoint, or a run folder for its best one.")
        add("--trust_code", type=bool, default=False, help="Import the classes that the checkpoint names.")
        add("--trust_data", type=bool, default=False, help=f"{TRUST_DATA.capitalize()}.")
        add("--analysis", type=bool, default=True, help="Compute the report's figures after the test.")
        for name, settings in SECTIONS.items():
            parser.add_class_arguments(settings, name, skip={"head_args"})
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        flags = [flag for given in read_flags(with_experiment_flag(args)) for flag in own_classes.key_by_key(given)]
        self._flagged = [flag.key.rstrip("+") for flag in flags]
        self._defaults = flatten(parser.get_defaults().as_dict())
        self._require_known(self._flagged)
        self._base = base = self._merged(flags)
        self._named = own_classes.named_classes(base, flags)
        unparsed = any("." in path or arguments for path, arguments, _ in self._named.values())
        self.printing = unparsed and Flag("print_config", None) in flags  # jsonargparse would leave those out.
        ours = (*CHOOSING, "print_config") if self.printing else CHOOSING
        others = [str(flag) for flag in flags if flag.key not in ours and not own_classes.KEY.fullmatch(flag.key)]
        plain = {key: value for key, value in base.items() if not own_classes.KEY.fullmatch(key)}
        head = self._named.get(HEAD, OwnCode("", {}))
        plain |= {HEAD: head.class_path} if head.class_path else {}
        self._require_known(list(plain))
        try:
            self.config = parser.parse_args([f"--config={json.dumps(nest(plain), ensure_ascii=False)}", *others])
        except (ArgumentError, OmegaConfBaseException) as error:
            raise InputError(one_line(error)) from error
        if self.config["data.dataset"] == "folder":
            self.config["data.dataset"] = dataset_at(self.config["data.root"])
        self._named[HEAD] = head._replace(class_path=self.config["model.head"])  # A file of the section may name it.
        require(bool(base), f"Say which experiment: hypmetric {self.command} --config NAME. See `hypmetric list`.")

    def _merged(self, flags: list[Flag]) -> Config:
        """Return the configs, the checkpoint's settings and the variant as one flat config, for flags to go over."""
        given: Config = {key.rstrip("+"): "true" if key == "trust_code" and not text else text for key, text in flags}
        for key in CHOOSING:
            require(given.get(key, "") is not None, f"--{key} needs a value.")
        configured, self._stated = layers.load_configs(
            [str(text) for key, text in flags if key == "config"], given.get("task")
        )
        configured = layers.with_network(configured, given)
        self.from_files = configured = {k: v for k, v in configured.items() if not k.startswith(layers.NETWORK)}
        trusts = str(given.get("trust_code") or configured.pop("trust_code", False)).lower()
        require(trusts in ("true", "false"), f"--trust_code must be true or false, not {trusts}.")
        self.trust_code = trusts == "true"
        base = self._with_checkpoint(given.get("ckpt_path") or configured.pop("ckpt_path", None), list(given))
        name = given.get("variant")
        self._before_variant = base if name and name != base.get("variant") else None
        if name:
            base = overlay(base, layers.variant(name)) | {"variant": None if name == "null" else name}

        # A class that only the checkpoint names has to be trusted. An argument alone names no class.
        self._vouched = {own.class_path for own in own_classes.named_classes(configured, flags).values()}
        controls = [text for key, text in flags if key.startswith("model.controls")]
        self._vouched |= set(re.findall(r"[\w.:]+", str([configured.get("model.controls"), *controls])))
        if self.trust_code or any(key.startswith(trust.CLASS_SETTINGS) for key in (*configured, *given)):
            find_modules_here()
        return layers.making_way(base, given)

    def _require_known(self, keys: list[str]) -> None:
        known = [*self._defaults, *SECTIONS, "trainer", "help", "print_config", "config"]
        for key in keys:
            parts = key.rstrip("+").split(".")
            if ".".join(parts[:2]) not in known and parts[0] not in WHOLE and not own_classes.KEY.fullmatch(key):
                hint = suggestion(key, known) or f" `hypmetric {self.command} --help` lists them."
                raise InputError(f"There is no setting '{key}'.{hint}")

    def _with_checkpoint(self, path: str | None, flags: list[str]) -> Config:
        """Return the checkpoint's settings. A config changes only those in which it differs from the run's own."""
        self.checkpoint: dict[str, Any] | None = None
        self.left_out: dict[str, list[str]] = {}
        configured = self.from_files
        if path is None:
            return dict(configured)
        self.checkpoint_path = checkpoints.in_run_folder(Path(path).expanduser())
        self.checkpoint = checkpoints.load(self.checkpoint_path, "checkpoint")
        provenance = self.checkpoint.get("task", {}).get("provenance", {})
        require("config" in provenance, f"{path} is not from a run. Give a run's checkpoints/best.ckpt.")
        self.from_files, stored = provenance["recipe"], flatten(provenance["config"])
        if not self.trust_code:
            stored, self.left_out = trust.screened(stored)
        for key, names in self.left_out.items():
            if key not in configured and key not in flags:
                remedy = "Pass --trust_code true if you trust it, or name them again."
                require(key not in WHOLE or not self.trains, f"The checkpoint's {key} is {listing(names)}. {remedy}")
                log.warning("Left out of the checkpoint's %s: %s. %s", key, listing(names), remedy)
        differing = {key for key, value in configured.items() if self.from_files.get(key, ...) != value}
        supplied = [key for key in configured if (key in differing and not _learned(key)) or key in self.left_out]
        return overlay(stored, {key: configured[key] for key in supplied})

    def _find_classes(self) -> None:
        """Tell the user's own classes from the heads of the table, and refuse those that are not trusted."""
        model = self.config_init.model = replace(self.config_init.model, head_args=self._named[HEAD].init_args or None)
        self.classes = {key: own for key, own in self._named.items() if key != HEAD or model.head not in HEADS}
        self.classes |= {f"control {one.code.class_path}": one.code for one in own_among(model.controls).values()}
        for section, own in self.classes.items():
            require(bool(own.class_path), f"{section} has init_args, but no class_path of a class of yours. Add one.")
            trusted = self.trust_code or self.checkpoint is None or own.class_path in self._vouched
            stored_code(section.removeprefix("model.").split()[0], own.class_path, None, None, trusted)
            find_modules_here()

    def _idle_settings(self) -> IdleSettings:
        """Return the settings that have no effect, as far as that is known before the data is read."""
        settings, episodic = self.config_init, self.resolved["task"] == "episodic"
        own = {OWN_HEAD: self.classes[HEAD]} if HEAD in self.classes else {}
        settings.model.require_for(self.resolved["task"])
        settings.data.require_for_a_run()
        head = sample_head(settings.model, episodic, own)
        may_train_encoder = settings.model.train_encoder or bool(self._own_callbacks())
        found = idle_model_settings(
            settings.model, head, episodic, may_train_encoder, [key for key in WHOLE if key in self.resolved]
        )
        data = replace(settings.data, dataset="folder") if "data" in self.classes else settings.data
        found |= idle_data_settings(data, episodic)
        if not settings.pretrain.epochs:
            names = [field.name for field in fields(PretrainSettings) if field.name not in ("epochs", "seed")]
            found |= idle("pretrain", names, "pretrain.epochs is 0", "pretrain.epochs")
        if not self.trains:
            untrained = f"`{self.command}` trains nothing"
            found |= idle("data", OF_TRAINING_EPISODES, untrained, "ckpt_path")
            found |= idle("trainer", OF_A_FIT, untrained, "ckpt_path")
        if not self.trains and not brings_its_test(data.dataset):
            found |= idle("data", OF_THE_CUT, "a trained head keeps the split that it was trained with", "ckpt_path")
        return found

    def _own_callbacks(self) -> list[str]:
        """Return the user's own callbacks, any of which may unfreeze the encoder."""
        given = self.resolved["trainer"].get("callbacks") or []
        paths = [one["class_path"] for one in (given if isinstance(given, list) else [given])]
        return [path for path in paths if not path.startswith(("lightning.", "hypmetric."))]

    @property
    def trains(self) -> bool:
        """Whether the command trains the head."""
        return self.command in ("fit", "run")

    def _set_seed(self) -> None:
        seed = self.config["seed_everything"]
        require(type(seed) is int, "seed_everything must be a whole number, since episodes are drawn from it.")
        limits.require_seed("seed_everything", seed)
        super()._set_seed()

    def instantiate_classes(self) -> None:
        """Only the settings are built here. The data, the task and the Trainer wait for the run folder."""
        try:
            self.resolved = self._plain_config()
            self.config_init = self.parser.instantiate(self.config)
        except (ValueError, TypeError, OmegaConfBaseException) as error:
            raise InputError(one_line(error)) from error
        self._find_classes()
        defaults = self._defaults
        self.wishes = Wishes(
            flagged=self._flagged,
            stated=self._stated,
            below=defaults | self._base,
            below_variant={} if self._before_variant is None else defaults | self._before_variant,
            defaults=defaults,
            resolved=flatten(self.resolved),
            restates_checkpoint=self.checkpoint is not None,
        )
        self.idle = self.wishes.asked_among(self._idle_settings())
        if not self._lenient:
            refuse_idle(self.idle)
        self.resolved["model"]["curvature_range"] = list(self.config_init.model.curvature_bounds)
        if self.printing:
            print(yaml.safe_dump(self.resolved, sort_keys=False, allow_unicode=True), end="")
            raise SystemExit(0)
        if self.checkpoint is not None:
            self._require_fit(flatten(self.checkpoint["task"]["provenance"]["config"]))

    def _require_fit(self, stored: Config) -> None:
        """Refuse settings that contradict the checkpoint's weights."""
        wanted = flatten(self.resolved)
        changed = [key for key, value in wanted.items() if stored.get(key, value) != value]
        fixed = [key for key in changed if _learned(key) or key == "task"]
        if self.trains:
            # With an optimiser or scheduler of the user's, the checkpoint's own state sets the rates.
            restored = ("model.lr", "model.weight_decay") if any(key in wanted for key in WHOLE) else ()
            fixed = [key for key in fixed if key not in RETRAINABLE or key in restored]
            if "optimizer_states" in (self.checkpoint or {}):
                fixed += [key for key in WHOLE if stored.get(key) != wanted.get(key)]
        require(not fixed, f"The checkpoint was trained with another {listing(fixed)}. Drop the flag, or train anew.")
        if self.trains and "optimizer_states" in (self.checkpoint or {}):
            only_finishes = self.command == "run" and not any(key.startswith("model.") for key in changed)
            self._require_training_left(only_finishes)

    def _require_training_left(self, only_finishes: bool) -> None:
        """Refuse to go on from the end of a training, unless the command only adds the test that it lacks."""
        assert self.checkpoint is not None
        epochs = self.checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]["processed"]
        for name, done in (("max_epochs", epochs), ("max_steps", self.checkpoint["global_step"])):
            most = self.config_init.trainer[name]
            require(
                only_finishes or most is None or not 0 <= most <= done,
                f"That checkpoint has reached trainer.{name}, {most}, so no step is left. Raise it, or start a new "
                "schedule from checkpoints/best.ckpt.",
            )

    def _plain_config(self) -> Config:
        config = yaml.safe_load(self.parser.dump(self.config, skip_unset=False, skip_validation=True, format="yaml"))
        defaults = {name: p.default for name, p in inspect.signature(Trainer).parameters.items()} | TRAINER_DEFAULTS
        # Only what was changed, so that the file outlives arguments that Lightning drops.
        config["trainer"] = {k: v for k, v in config["trainer"].items() if v != defaults.get(k) or k == "max_epochs"}
        for key in ("data.root", "encoder.checkpoint"):  # So that the config runs from any folder.
            section, name = key.split(".")
            if config[section][name] is not None:
                config[section][name] = str(Path(config[section][name]).expanduser().absolute())
        unset = [key for key in WHOLE if config.get(key) is None]
        dropped = ("run_dir", "ckpt_path", "trust_code", "trust_data", *unset)
        config = {key: value for key, value in config.items() if key not in dropped}
        for section, own in self._named.items():  # Their arguments may refer to the other settings.
            arguments = OmegaConf.create({**config, "init_args": own.init_args})["init_args"]
            resolved: Any = OmegaConf.to_container(arguments, resolve=True)
            self._named[section] = OwnCode.of(own.class_path, resolved)
        return nest(flatten(config) | own_classes.as_config(self._named))
