"""Measuring the tensors that a computation allocates, the same way on every device."""

import weakref
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class TensorMemory(TorchDispatchMode):
    """A context that records the most bytes that are alive at once as ``peak``, and the ``largest`` one tensor."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak: int = 0
        self.largest = self._alive = 0

    def _free(self, size: int) -> None:
        self._alive -= size

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = {id(owner) for owner, _ in _allocations((args, kwargs))}
        for owner, size in _allocations(result):
            if id(owner) not in given:  # Views and in-place results allocate nothing.
                self._alive += size
                self.peak, self.largest = max(self.peak, self._alive), max(self.largest, size)
                weakref.finalize(owner, self._free, size)
        return result


def _allocations(values: Any) -> list[tuple[object, int]]:
    """Return what owns each tensor's memory, and its bytes. oneDNN's tensors have no storage, and own theirs."""
    tensors = [value for value in tree_leaves(values) if isinstance(value, Tensor)]
    return [(x, x.nbytes) if x.is_mkldnn else (x.untyped_storage(), x.untyped_storage().nbytes()) for x in tensors]
