"""Pretraining an encoder once for each recipe and data set."""

import sys
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import RichProgressBar

from hypmetric import checkpoints, distributed
from hypmetric.callbacks.checkpointing import BestAndLast, SafeCheckpointIO
from hypmetric.callbacks.csv_logger import MetricsFile
from hypmetric.callbacks.forecast import Forecast
from hypmetric.console import log
from hypmetric.datamodules.modules import Data
from hypmetric.datamodules.pretraining import PretrainingData
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.errors import require
from hypmetric.storage import cache_entry, digest, entry_lock, remove_leftovers, write_json
from hypmetric.tasks.pretraining import PretrainingTask, PretrainSettings


def obtain_encoder(
    settings: EncoderSettings, recipe: PretrainSettings, data: Data, hardware: dict[str, Any], device: torch.device
) -> Encoder:
    """The run's encoder: as published or stored, from the cache, or pretrained now.

    ``hardware`` holds the Trainer's accelerator, devices, nodes and strategy.
    """
    if data.corpus.holds_features:
        require(not recipe.epochs, "Features computed elsewhere cannot pretrain an encoder. Set pretrain.epochs to 0.")
        settings = EncoderSettings("identity")
    torch.manual_seed(recipe.seed)
    wanted = build_encoder(settings, will_pretrain=recipe.epochs > 0)
    if not recipe.epochs:
        return wanted
    start = _as_trained(wanted, recipe)
    # Fresh weights follow from the seed; hashing them would tie the key to one version of PyTorch.
    origin = asdict(start.spec) if start.spec.weights == "random" else start.fingerprint()
    folder = cache_entry("encoders", digest(origin, asdict(recipe), data.splits.fingerprint()))
    path = folder / "encoder.pt"

    def finished() -> bool:
        stack.enter_context(entry_lock(folder))
        remove_leftovers(folder)
        write_json(folder / "about.json", {"about": f"{start.spec.name} on {data.settings.dataset}", **asdict(recipe)})
        for stale in (folder / "best.ckpt", folder / "last.ckpt"):
            if stale.exists() and checkpoints.load_cached(stale, "checkpoint") is None:
                log.warning("%s is damaged. Pretraining starts again.", stale)
                (folder / "last.ckpt").unlink(missing_ok=True)
        return checkpoints.load_cached(path, "encoder") is not None

    def keep_best() -> None:
        best = checkpoints.load(folder / "best.ckpt", "checkpoint")["state_dict"]
        weights = {key.removeprefix("network."): value for key, value in best.items() if key.startswith("network.")}
        spec = replace(
            start.spec, weights=f"{recipe.epochs} epochs on {data.settings.dataset} from {start.spec.weights}"
        )
        checkpoints.save({"spec": asdict(spec), "weights": weights}, path, "encoder")
        for used in folder.glob("*.ckpt"):
            used.unlink()

    with ExitStack() as stack:
        if distributed.on_first(finished):
            log.info("Reusing the pretrained encoder %s", path)
        else:
            _train(start, recipe, data, folder, hardware, device)
            distributed.on_first(keep_best)
        trained = Encoder.from_stored(checkpoints.load(path, "encoder"))
        return Encoder(replace(wanted.spec, weights=trained.spec.weights), trained.network)


def _as_trained(encoder: Encoder, recipe: PretrainSettings) -> Encoder:
    """The encoder without the settings that act only in extraction, so that changing them trains nothing anew."""
    steps = encoder.spec.preprocessing
    size = max(recipe.sizes or [steps.size])
    steps = replace(steps, size=size, resize=steps.resize * size // steps.size)
    return Encoder(replace(encoder.spec, preprocessing=steps, mirror=False, precision="float32"), encoder.network)


def _mixed_precision(device: torch.device) -> str:
    """Half precision where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bf16-mixed" if native else "32-true"


def _train(
    start: Encoder, recipe: PretrainSettings, data: Data, folder: Path, hardware: dict[str, Any], device: torch.device
) -> None:
    images = PretrainingData(data, start, recipe.batch_size, recipe.seed)
    labels = torch.from_numpy(data.splits.labels("train")).unique()
    batches = len(images.train_dataloader())
    steps = recipe.epochs * min(batches, recipe.steps_per_epoch or batches)
    task = PretrainingTask(start, labels, recipe, steps, images.size("val"), images.episodes)
    keeper = BestAndLast(folder)
    resume = keeper.last_path.exists()
    log.info(
        "%s %s for %d epochs in %s", "Resuming" if resume else "Pretraining", start.spec.name, recipe.epochs, folder
    )
    precision: Any = _mixed_precision(device) if recipe.precision == "auto" else recipe.precision
    trainer = Trainer(
        **hardware,
        precision=precision,
        max_epochs=recipe.epochs,
        limit_train_batches=recipe.steps_per_epoch,
        # Counted so that the last epoch is always validated.
        check_val_every_n_epoch=max(n for n in range(1, recipe.validate_every + 1) if recipe.epochs % n == 0),
        num_sanity_val_steps=0,
        use_distributed_sampler=False,
        logger=MetricsFile(folder),
        callbacks=[keeper, Forecast("Pretraining", recipe.sizes), *progress_bar()],
        plugins=[SafeCheckpointIO()],
        enable_progress_bar=sys.stderr.isatty(),
        enable_model_summary=False,
        default_root_dir=folder,
    )
    trainer.fit(task, datamodule=images, ckpt_path=keeper.last_path if resume else None)


def progress_bar() -> list[RichProgressBar]:
    """Lightning's bar on standard error, if that is a terminal."""
    return [RichProgressBar(console_kwargs={"stderr": True})] if sys.stderr.isatty() else []
