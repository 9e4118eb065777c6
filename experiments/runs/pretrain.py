"""Pretraining an encoder once for each setting and data set."""

import sys
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer

from hypmetric.callbacks.checkpointing import BestAndLast, SafeCheckpointIO
from hypmetric.callbacks.csv_logger import MetricsFile
from hypmetric.datamodules.leakage import trained_on
from hypmetric.datamodules.modules import Data
from hypmetric.datamodules.pretraining import PretrainingData
from hypmetric.datamodules.seen import Records, remembered
from hypmetric.encoders.build import build_encoder, join, resolved, seen_in_pretraining
from hypmetric.encoders.encoder import PUBLISHERS, Encoder
from hypmetric.encoders.fingerprint import fingerprint_of
from hypmetric.encoders.join_names import is_joined, part_names
from hypmetric.encoders.request import EncoderRequest
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.errors import require
from hypmetric.experiments.runs.trainer import Hardware, progress_bar
from hypmetric.files.storage import cache_entry, cache_root, digest, hold_together, remove_leftovers, write_json
from hypmetric.formats import checkpoints
from hypmetric.formats.hashes import weights_digest
from hypmetric.models.checkpoint import weights_under
from hypmetric.pretraining.task import PretrainingTask, PretrainSettings
from hypmetric.runtime import distributed
from hypmetric.runtime.console import log
from hypmetric.runtime.devices import has_bfloat16


def obtain_encoder(request: EncoderRequest, pretraining: PretrainSettings, data: Data, hardware: Hardware) -> Encoder:
    """Return the run's encoder: as published or stored, from the cache, or pretrained now."""
    if data.holds_features():
        require(
            not pretraining.epochs, "Features computed elsewhere cannot pretrain an encoder. Set pretrain.epochs to 0."
        )
        if data.corpus.found.encoder is not None and request.own is None:
            return Encoder(data.corpus.found.encoder)
        request = EncoderRequest(EncoderSettings("identity"), request.own)
    settings = resolved(request.settings, pretraining.epochs > 0)
    torch.manual_seed(pretraining.seed)

    def built(settings: EncoderSettings) -> Encoder:
        return build_encoder(settings, pretraining.epochs > 0, request.own).fitted_to(data.levels)

    if not pretraining.epochs:
        return built(settings)
    seen = seen_in_pretraining(settings)
    if request.own is not None or not is_joined(settings.name):
        return _pretrained(built(settings), pretraining, data, hardware, seen)[0]
    part, *others = part_names(settings.name)  # Its stages are tapped afterwards.
    require(not others, "Only one network can be pretrained. Join its stages, or set pretrain.epochs to 0.")
    untrained = built(replace(settings, name=part.network))
    plain, file = _pretrained(untrained, pretraining, data, hardware, seen)
    return join(settings, [plain], file)


def _pretrained(
    wanted: Encoder, pretraining: PretrainSettings, data: Data, hardware: Hardware, seen: Records
) -> tuple[Encoder, Path]:
    """Return the encoder with the weights that these settings train, and their file in the cache."""
    start = _as_trained(wanted, pretraining)
    keys = [digest(origin, asdict(pretraining), data.splits.fingerprint()) for origin in _origins(start, data)]
    folder = cache_entry("encoders", next((key for key in keys if (cache_root() / "encoders" / key).exists()), keys[0]))
    path = folder / "encoder.pt"

    def finished() -> bool:
        if checkpoints.load_cached(path, "encoder") is not None:
            return True
        remove_leftovers(folder)
        write_json(
            folder / "about.json", {"about": f"{start.spec.name} on {data.settings.dataset}", **asdict(pretraining)}
        )
        for stale in (folder / "best.ckpt", folder / "last.ckpt"):
            if stale.exists() and checkpoints.load_cached(stale, "checkpoint") is None:
                log.warning("%s is damaged. Pretraining starts again.", stale)
                (folder / "last.ckpt").unlink(missing_ok=True)
        return False

    def keep_best() -> None:
        best = checkpoints.load(folder / "best.ckpt", "checkpoint")
        origin = f"{pretraining.epochs} epochs on {data.settings.dataset} from {start.spec.weights}"
        parts = {"weights": weights_under("network.", best), "projector": weights_under("projector.", best)}
        usual = "auto" if start.spec.library in PUBLISHERS else "float32"
        spec = trained_on(replace(start.spec, weights=origin, precision=usual), data.settings.dataset, data.splits)
        records = remembered(seen, data.splits, data.settings.dataset)
        checkpoints.save({"spec": asdict(spec), "seen": records, **parts}, path, "encoder")
        for used in folder.glob("*.ckpt"):
            used.unlink()

    with ExitStack() as stack:
        hold_together(folder, stack)
        if distributed.on_first(finished):
            log.info("Reusing the pretrained encoder %s", path)
        else:
            _train(start, pretraining, data, folder, hardware)
            distributed.on_first(keep_best)
        trained = checkpoints.load(path, "encoder")
        wanted.load_weights(trained["weights"])
        spec = replace(wanted.spec, weights=trained["spec"]["weights"])
        return Encoder(trained_on(spec, data.settings.dataset, data.splits), wanted.network), path


def _origins(start: Encoder, data: Data) -> list[Any]:
    """Return what may stand for the starting weights in the cache's key: today's form, then an older one."""
    steps, tone_mapped = start.spec.preprocessing, data.corpus.tone_mapped
    if start.spec.weights != "random":
        in_memory = weights_digest(start.state_dict().values())
        return [fingerprint_of(start, tone_mapped), fingerprint_of(start, tone_mapped, in_memory)]
    # Fresh weights follow from the seed; hashing them would tie the key to one version of PyTorch.
    described = {key: value for key, value in asdict(start.spec).items() if not key.startswith("trained_")}
    return [described | {"preprocessing": asdict(steps) if tone_mapped else steps.identity()}]


def _as_trained(encoder: Encoder, pretraining: PretrainSettings) -> Encoder:
    """Drop the settings that act only in extraction, so that changing them trains nothing anew."""
    steps = encoder.spec.preprocessing
    size = max(pretraining.sizes or [steps.size])
    steps = replace(steps, size=size, resize=steps.resize * size // steps.size)
    return Encoder(replace(encoder.spec, preprocessing=steps, mirror=False, precision="float32"), encoder.network)


def _mixed_precision(device: torch.device) -> str:
    """Choose half precision where the hardware has it. Emulated, it is slower than float32."""
    if has_bfloat16(device):
        return "bf16-mixed"
    return "16-mixed" if device.type == "cuda" else "32-true"


def _train(start: Encoder, pretraining: PretrainSettings, data: Data, folder: Path, hardware: Hardware) -> None:
    images = PretrainingData(data, start, pretraining.batch_size, pretraining.seed, hardware.device)
    labels = torch.from_numpy(data.splits.labels("train")).unique()
    batches = len(images.train_dataloader())
    steps = pretraining.epochs * min(batches, pretraining.steps_per_epoch or batches)
    task = PretrainingTask(start, labels, pretraining, steps, images.episodes)
    keeper = BestAndLast(folder)
    resume = keeper.last_path.exists()
    verb = "Resuming" if resume else "Pretraining"
    log.info("%s %s for %d epochs in %s", verb, start.spec.name, pretraining.epochs, folder)
    precision: Any = _mixed_precision(hardware.device) if pretraining.precision == "auto" else pretraining.precision
    metrics = MetricsFile(folder)
    trainer = Trainer(
        **hardware.arguments(),
        precision=precision,
        max_epochs=pretraining.epochs,
        limit_train_batches=pretraining.steps_per_epoch,
        check_val_every_n_epoch=pretraining.validate_every,
        num_sanity_val_steps=0,
        use_distributed_sampler=False,
        logger=metrics,
        callbacks=[keeper, *progress_bar()],
        plugins=[SafeCheckpointIO()],
        enable_progress_bar=sys.stderr.isatty(),
        enable_model_summary=False,
        default_root_dir=folder,
    )
    metrics.follow(trainer)
    trainer.fit(task, datamodule=images, ckpt_path=keeper.last_path if resume else None)
