"""Logging to Weights & Biases, which never needs an account."""

import io
import netrc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlparse

from lightning.pytorch.loggers import WandbLogger
from PIL import Image

from hypmetric import distributed
from hypmetric.console import log
from hypmetric.errors import InputError


@dataclass(frozen=True)
class WandbSettings:
    """Weights & Biases.

    Args:
        mode: offline keeps the run in its folder for `wandb sync`; online uploads it; disabled skips W&B.
            auto follows WANDB_MODE, and is otherwise online under `wandb agent` and offline elsewhere.
        project: The W&B project.
        entity: The W&B user or team.
    """

    mode: Literal["auto", "offline", "online", "disabled"] = "auto"
    project: str = "hypmetric"
    entity: str | None = None


def logged_in() -> bool:
    """Whether W&B would find a key without asking for one."""
    host = urlparse(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    with suppress(OSError, netrc.NetrcParseError):
        if netrc.netrc(os.environ.get("NETRC")).authenticators(host):
            return True
    return any(os.environ.get(name) for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"))


def wandb_mode(settings: WandbSettings) -> str:
    """The mode to use. Online with no key would stop at a login prompt, so it becomes offline."""
    mode: str = settings.mode
    if mode == "auto":
        mode = os.environ.get("WANDB_MODE") or ("online" if "WANDB_SWEEP_ID" in os.environ else "offline")
    if mode == "online" and not logged_in():
        log.warning("W&B has no login here, so the run is kept offline. Upload it later with `wandb sync`.")
        return "offline"
    return mode if mode in ("online", "disabled") else "offline"


@contextmanager
def wandb_logger(settings: WandbSettings, folder: Path, config: dict[str, Any]) -> Iterator[WandbLogger | None]:
    """A logger whose run has the whole config, or ``None`` where W&B is disabled or another process logs.

    The run is closed afterwards, since an open one would swallow a sweep's next trial.
    """
    mode: Any = wandb_mode(settings)
    if mode == "disabled" or distributed.rank() > 0:
        yield None
        return
    import wandb

    try:
        run = wandb.init(settings.entity, settings.project, folder, name=folder.name, config=config, mode=mode)
    except wandb.errors.Error as error:
        raise InputError(f"W&B could not start: {error} Use --wandb.mode offline.") from error
    run.define_metric("*", step_metric="trainer/global_step")
    failed = True
    try:
        yield WandbLogger(save_dir=folder, experiment=run)
        failed = False
    finally:
        run.finish(int(failed))


def log_report(logger: WandbLogger, results: dict[str, Any], pictures: dict[str, bytes]) -> None:
    """Send the comparison of heads as a table, and the figures (PNG files' bytes) as images."""
    gains = results["gains"]
    rows = [
        [name, head["accuracy"], head["ci95"], *(gains.get(name, {}).get(key) for key in ("points", "ci95"))]
        for name, head in results["heads"].items()
    ]
    logger.log_table("heads", ["head", "accuracy", "ci95", "gain_over_it", "gain_ci95"], rows)
    for name, png in pictures.items():
        logger.log_image(f"figures/{name}", [Image.open(io.BytesIO(png))])
