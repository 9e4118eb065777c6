"""Running a frozen encoder on OpenVINO, which fuses its layers and lays its weights out for this processor."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from hypmetric.encoders.encoder import Encoder
from hypmetric.runtime.console import log
from hypmetric.runtime.importing import load_without

Encode = Callable[[Tensor], Tensor]  # uint8 images [B, 3, size, size] → float32 features [B, n]

ANY_NUMBER = -1
HINTS = {"float32": "f32", "bfloat16": "bf16"}  # OpenVINO's names for our precisions.
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.25}  # Rounding stays well under these shares of a feature vector's norm.


class _InFloat32(nn.Module):
    """The encoder as it is traced. OpenVINO lowers the precision itself, where that is safe."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, pixels: Tensor) -> Tensor:
        return self.encoder.of_images(pixels)


@contextmanager
def _quietly() -> Iterator[None]:
    """Tracing warns of each branch on a size, and reads a property of transformers that warns of a missing loss."""
    logger = logging.getLogger("transformers.modeling_utils")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.disabled = was_disabled


def _converted(network: nn.Module, pixels: Tensor) -> Any:
    """Trace the network on some images, and return it as OpenVINO's graph for any number of such images."""
    # OpenVINO reports its use to its makers if it finds its telemetry package, so that is hidden while it loads.
    # Its `convert_model` would report too in a program that has loaded it before, so this calls the steps behind that.
    openvino = load_without("openvino", "openvino_telemetry")
    from openvino.frontend import FrontEndManager
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

    with _quietly():
        traced = TorchScriptPythonDecoder(network, example_input=pixels, trace_kwargs={"check_trace": False})
    reader = FrontEndManager().load_by_framework("pytorch")
    graph = reader.convert(reader.load(traced))
    (images,) = graph.get_parameters()
    images.set_element_type(openvino.Type.u8)
    graph.reshape([ANY_NUMBER, *pixels.shape[1:]])
    return graph


@cache
def _core() -> Any:
    """Return OpenVINO's entry point, which must live as long as the process.

    Its CPU plugin gives the thread a new stack for signals. If another thread collects the last model, that stack is
    freed while still in use, and the next signal, such as Ctrl-C, crashes the process.
    """
    from openvino import Core

    return Core()


class _OnOpenVINO:
    """Runs a graph. Full batches get a model of their own, since a fixed shape lets more layers be fused."""

    def __init__(self, graph: Any, precision: str, full_batch: int) -> None:
        self.graph, self.precision, self.full_batch = graph, precision, full_batch
        self._models: dict[int, Any] = {}  # By the number of images that each takes.

    def _compiled_for(self, images: int) -> Any:
        graph = self.graph.clone()
        graph.reshape([images, *graph.input().partial_shape[1:]])
        settings = {
            "INFERENCE_PRECISION_HINT": HINTS[self.precision],
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,  # Jobs side by side would all be pinned to the first cores.
        }
        return _core().compile_model(graph, "CPU", settings)

    def __call__(self, pixels: Tensor) -> Tensor:
        images = self.full_batch if len(pixels) == self.full_batch else ANY_NUMBER
        if images not in self._models:
            self._models[images] = self._compiled_for(images)
        request = self._models[images].create_infer_request()  # One for each call, since threads may not share one.
        return torch.from_numpy(request.infer(pixels.contiguous().numpy())[0])


def compiled(encoder: Encoder, precision: str, full_batch: int) -> Encode | None:
    """Return a function that gives the features of an encoder on the CPU faster, or ``None`` if there is none.

    A trace records only what the network did to one batch, so it is checked against the network on another.
    """
    network = _InFloat32(encoder)
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            pixels = encoder.probe(3)
            encode = _OnOpenVINO(_converted(network, pixels[:2]), precision, full_batch)
            found, expected = encode(pixels)[2], network(pixels[2:])[0]
            if not (found - expected).norm() <= TOLERANCES[precision] * expected.norm():
                raise ValueError("its features differ")
    except Exception as error:  # A network can resist conversion in many ways, and is then only slower.
        log.info("OpenVINO cannot run %s, so PyTorch does, which is slower.", encoder.spec.name)
        log.debug("%s", error)
        return None
    return encode
