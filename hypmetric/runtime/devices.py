"""Choosing a device, and handling the few things that differ between devices."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from hypmetric.errors import InputError, first_line

BEFORE_BFLOAT16 = ("SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI")  # Of oneDNN.


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named device, once it is known to work. ``None`` and ``auto`` prefer CUDA, then MPS, then the CPU."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"There is no device '{name}'. Use auto, cpu, mps, cuda, or one such as cuda:1.") from error
    require_working(device, "--device cpu (in Python, device='cpu')")
    return device


def require_working(device: torch.device, instead: str) -> None:
    """Run one kernel on the device, and raise an ``InputError`` that suggests the flag ``instead`` if that fails.

    PyTorch reports a GPU as available even if it was built with no code for that GPU.
    """
    try:
        (torch.ones(1, device=device) + 1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = first_line(error)
        remedy = f"Install a build of PyTorch for this GPU and its driver, or pass {instead}."
        raise InputError(f"PyTorch {torch.__version__} cannot use {device}: {cause:.200} {remedy}") from error


def describe(device: torch.device) -> str:
    """Describe the device in a few words, for a log or a report."""
    if device.type == "cpu":
        return f"cpu (threads: {torch.get_num_threads()})"
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device computes in bfloat16 natively. Emulated, that is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()  # Both PyTorch and OpenVINO obey it.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and cap not in BEFORE_BFLOAT16


def synchronize(device: torch.device) -> None:
    """Wait until the device has finished its queued work, so that a timer measures that work."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


@contextmanager
def true_float32(device: torch.device) -> Iterator[None]:
    """Switch TF32 off within this context. Recent NVIDIA GPUs would otherwise convolve with float16's precision."""
    kernels = [torch.backends.cudnn.conv, torch.backends.cuda.matmul] if device.type == "cuda" else []  # type: ignore[attr-defined]
    with ExitStack() as restore:
        for kind in kernels:
            restore.callback(setattr, kind, "fp32_precision", kind.fp32_precision)
            kind.fp32_precision = "ieee"
        yield


def training_layout(device: torch.device) -> torch.memory_format:
    """Return the memory format to train in.

    Channels last is faster, but before PyTorch 2.14 BatchNorm's backward pass on MPS is wrong in that format.
    """
    faulty = device.type == "mps" and torch.__version__ < "2.14"
    return torch.contiguous_format if faulty else torch.channels_last
