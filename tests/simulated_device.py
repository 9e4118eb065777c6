"""A GPU in make-believe: CPU tensors that say they are on one, and fail where they would fail there.

It counts the calls that would launch a kernel and those that would make the host wait. It says nothing of the kernels
themselves or of TF32. Run as a program, it is the ``hypmetric`` command on two such GPUs, with Gloo in NCCL's place.
"""

import os
import sys
from collections import Counter
from contextlib import nullcontext

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "__format__", "__contains__", "equal"}
SHAPED_BY_VALUES = {"nonzero", "unique", "masked_select", "bincount", "allclose"}
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "backward", "__set__", "__setitem__"}
COLLECTIVES = ("all_reduce", "reduce", "broadcast", "all_gather", "all_gather_into_tensor", "gather")
MISSING_ON_MPS = {"linalg_qr", "linalg_eigh"}  # In PyTorch 2.9, the oldest that we allow.
PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "linear", "einsum", "addmm"}


def storage(tensor):
    return torch.func.debug_unwrap(tensor).untyped_storage()  # `torch.func` wraps the tensors that it differentiates.


def on_device(value):
    return isinstance(value, Tensor) and not value.is_mkldnn and hasattr(storage(value), "simulated")


def marked(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            storage(tensor).simulated = True
    return result


class DeviceGenerator(torch.Generator):
    """What ``torch.Generator(device)`` gives on the simulated device."""


class SimulatedDevice(TorchFunctionMode):
    def __init__(self, kind, index=0):
        super().__init__()
        self.device = torch.device(kind, index)
        self.reset()

    def reset(self):
        self.calls, self.syncs = 0, Counter()

    def wait(self, *_):
        """Note a sync, under the line that caused it."""
        frame = sys._getframe(1)
        while frame.f_back and not frame.f_globals["__name__"].startswith(("hypmetric", "lightning", "test_")):
            frame = frame.f_back
        self.syncs[f"{frame.f_globals['__name__']}:{frame.f_lineno}"] += 1

    def is_ours(self, value):
        return isinstance(value, str | torch.device) and str(value).partition(":")[0] == self.device.type

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__":
            return self.attribute(func, args[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.move(name, args[0], args[1:], kwargs)
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        if self.is_ours(kwargs.get("device")):
            return self.launch(name, func(*args, **kwargs | {"device": "cpu"}), kwargs)
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        if kwargs.get("device") is not None or not any(map(on_device, tensors)):
            return func(*args, **kwargs)
        self.check(name, args, tensors)
        if self.device.type == "mps" and (name in MISSING_ON_MPS or kwargs.get("padding_mode") == "border"):
            raise NotImplementedError(f"{name} is not implemented for MPS with these arguments")
        result = func(*args, **kwargs)
        return result if name == "copy_" else self.launch(name, result, kwargs)

    def attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if not on_device(tensor):
            return getter(tensor)
        answers = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
        return answers[name] if name in answers else marked(getter(tensor))

    def move(self, name, tensor, args, kwargs):
        given = [*args, *kwargs.values()]
        places = [on_device(v) or self.is_ours(v) for v in given if isinstance(v, Tensor | str | torch.device)]
        there = name == "cuda" or (name != "cpu" and (places[0] if places else on_device(tensor)))
        args, kwargs = tree_map(lambda value: "cpu" if self.is_ours(value) else value, (args, kwargs))
        result = tensor if name in ("cpu", "cuda") else getattr(tensor, name)(*args, **kwargs)
        if there != on_device(tensor):
            result = result.clone()
            if not there:
                self.wait()
        return self.launch(name, result, {}) if there and result is not tensor else result

    def check(self, name, args, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a device tensor to numpy")
        indexing = name in ("__getitem__", "__setitem__", "index_put_", "index_put")
        if indexing and not on_device(args[0]) and any(on_device(index) for index in tree_leaves(args[1:2])):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
        compared = [args[0], *args[2:]] if indexing else tensors
        strays = [value for value in compared if isinstance(value, Tensor) and value.dim() and not on_device(value)]
        if strays and name not in MAY_MIX:
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}")
        masked = indexing and any(on_device(index) and index.dtype == torch.bool for index in tree_leaves(args[1:2]))
        if name in READS | SHAPED_BY_VALUES or masked or (name == "copy_" and not on_device(args[0])):
            self.wait()

    def launch(self, name, result, kwargs):
        if kwargs.get("generator") is not None and not isinstance(kwargs["generator"], DeviceGenerator):
            raise RuntimeError("Expected a device generator but found a CPU one")
        for tensor in (value for value in tree_leaves(result) if isinstance(value, Tensor)):
            self.calls += 1
            if tensor.dtype == torch.float64 and (self.device.type == "mps" or name in PRODUCTS):
                raise TypeError(f"float64 in {name}")
        return marked(result)

    def install(self, monkeypatch):
        """Have PyTorch and Lightning find the device, and send what needs a driver to the CPU."""
        from lightning.pytorch.accelerators import CUDAAccelerator, MPSAccelerator

        cuda, autocast, patch = self.device.type == "cuda", torch.autocast.__init__, monkeypatch.setattr
        accelerator = CUDAAccelerator if cuda else MPSAccelerator
        for name, answer in {"is_available": True, "auto_device_count": 1, "parse_devices": [0]}.items():
            patch(accelerator, name, staticmethod(lambda *_, answer=answer: answer))
        patch(f"lightning.fabric.accelerators.{accelerator.__name__}.is_available", staticmethod(lambda: True))
        for hook in ("setup_device", "setup", "teardown"):
            patch(accelerator, hook, lambda *_: None)
        patch(torch.cuda if cuda else torch.backends.mps, "is_available", lambda: True)
        on_cpu = torch.Generator
        patch(torch, "Generator", lambda device="cpu": DeviceGenerator() if self.is_ours(device) else on_cpu())
        patch(torch.accelerator, "synchronize", self.wait)
        patch(torch.accelerator, "current_accelerator", lambda **_: None)  # So that optimisers ask for no stream.
        patch(
            torch.autocast, "__init__", lambda self, device_type, *rest, **named: autocast(self, "cpu", *rest, **named)
        )
        patch(torch, "is_autocast_enabled", lambda *_, asked=torch.is_autocast_enabled: asked("cpu"))
        answers = {"get_device_name": "simulated", "is_bf16_supported": True, "get_rng_state_all": []}
        answers["mem_get_info"] = (2**33, 2**34)
        for name, answer in (answers | {"is_current_stream_capturing": False, "_lazy_init": None}).items():
            patch(torch.cuda, name, lambda *_, answer=answer, **__: answer)

    def install_nccl(self, monkeypatch):
        """Have two such GPUs talk through Gloo, which now refuses tensors on the CPU as NCCL does."""
        from lightning.fabric.accelerators import CUDAAccelerator as FabricAccelerator
        from lightning.pytorch.accelerators import CUDAAccelerator

        patch, distributed = monkeypatch.setattr, torch.distributed
        for accelerator in (CUDAAccelerator, FabricAccelerator):
            patch(accelerator, "parse_devices", staticmethod(lambda *_: [0, 1]))
            patch(accelerator, "setup_device", lambda *_: None)
        for name in COLLECTIVES:
            patch(distributed, name, only_on_the_device(getattr(distributed, name)))
        start = distributed.init_process_group
        patch(distributed, "init_process_group", lambda _, device_id=None, **named: start("gloo", **named))
        patch(torch.cuda, "Stream", lambda: None)
        patch(torch.cuda, "stream", nullcontext)
        patch("lightning.pytorch.strategies.ddp.DistributedDataParallel", SimulatedDDP)


def only_on_the_device(collective):
    def checked(*args, **kwargs):
        if not all(on_device(value) for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)):
            raise RuntimeError("No backend type associated with device type cpu")
        with torch._C.DisableTorchFunction():
            return collective(*args, **kwargs)

    return checked


class SimulatedDDP(torch.nn.parallel.DistributedDataParallel):
    """The real one, which broadcasts every weight and buffer. It is shown them as the CPU tensors that they are."""

    def __init__(self, module, device_ids, **options):
        tensors = [*module.named_parameters(), *module.named_buffers()]
        if strays := [name for name, tensor in tensors if not on_device(tensor)]:
            raise RuntimeError(f"No backend type associated with device type cpu, for {strays}")
        with torch._C.DisableTorchFunction():
            super().__init__(module, **options)


if __name__ == "__main__":
    from hypmetric.cli.main import main

    gpu, patches = SimulatedDevice("cuda", int(os.environ.get("LOCAL_RANK", 0))), pytest.MonkeyPatch()
    gpu.install(patches)
    gpu.install_nccl(patches)
    with gpu:
        sys.exit(main(sys.argv[1:]))
