"""Settings that affect the whole process. Only the command line makes them, and the library never does."""

import ctypes
import gc
import logging
import multiprocessing
import os
import platform
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import FrameType, ModuleType

from hypmetric.errors import Stopped
from hypmetric.runtime.console import Messages, log
from hypmetric.runtime.importing import load_without

# Lightning's advice that does not apply: the encoder is meant to be in eval mode, cached features need no
# workers, short epochs are usual, and we shard the data and store checkpoints ourselves.
_ADVICE = (
    r".*module\(s\) in eval mode.*",
    r".*does not have many workers.*",
    r".*smaller than the logging interval.*",
    r".*DistributedSampler.*",
    r".*sync_dist=True.*",
    r".*LeafSpec.*",
    r".*predict returned None.*",
    r".*`srun` command is available.*",
    r".*returned `None`.*",  # A head may have nothing to learn.
)


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor's memory to the kernel, which costs a third of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**30)
        mallopt(mmap_threshold, 2**25)  # This is the largest value that glibc accepts.


def release_freed_memory() -> None:
    """Return the memory that ``keep_freed_memory`` holds back. A process that runs for hours does so between jobs."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def collect_less_often() -> None:
    """Raise the garbage collector's threshold. At Python's 700, it takes a fifth of the time PyTorch needs to load."""
    gc.set_threshold(100_000)


def _stop(number: int, frame: FrameType | None) -> None:
    # Loader processes inherit this handler, and end quietly only on KeyboardInterrupt.
    raise KeyboardInterrupt if multiprocessing.parent_process() else Stopped(number)


def prepare() -> None:
    """Set up logging, signal handlers, the allocator and the garbage collector for a command."""
    if not log.handlers:
        log.addHandler(Messages())
    log.setLevel(logging.INFO)
    log.propagate = False
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # Odd metadata is harmless.
    # transformers finds fault with its own default token ids for SigLIP, which that model never uses.
    logging.getLogger("transformers.configuration_utils").setLevel(logging.ERROR)
    keep_freed_memory()
    collect_less_often()


@contextmanager
def loading() -> Iterator[None]:
    """Hide from the garbage collector the objects of the large libraries that are imported within this context."""
    yield
    gc.freeze()  # They live as long as the process, and scanning them would delay its exit by seconds.


def load(name: str) -> ModuleType:
    """Import a module that brings large libraries with it."""
    if name not in sys.modules:
        with loading():
            import_module(name)
    return sys.modules[name]


def load_timm_alone() -> None:
    """Import timm without W&B, which timm loads only for its training scripts. This saves an eighth of the start-up."""
    if "timm" not in sys.modules:
        with loading():
            load_without("timm", "wandb")


def prepare_for_threads() -> None:
    """Suit the process to a server, whose requests are answered beside a busy thread."""
    sys.setswitchinterval(0.0005)  # A request waits for Python's lock after each query, by default for 5 ms.
    if platform.libc_ver()[0] == "glibc":
        arena_max = -8
        ctypes.CDLL(None).mallopt(arena_max, 1)  # Otherwise each thread keeps freed memory of its own.


def find_modules_here() -> None:
    """Put the working folder on the import path, as ``python -m`` does."""
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))


def stop_probing_for_gpus() -> None:
    """Undo a setting of Lightning's that makes PyTorch look for the CUDA driver at every optimiser step."""
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)


def quiet_lightning() -> None:
    """Drop Lightning's tips and banners. Call it after importing Lightning, which sets its own levels."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in _ADVICE:
        warnings.filterwarnings("ignore", message)
