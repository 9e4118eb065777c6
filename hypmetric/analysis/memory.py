"""Measuring the tensors that a computation allocates, the same way on every device."""

import weakref
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class TensorMemory(TorchDispatchMode):
    """Inside ``with``: ``peak`` is the most bytes alive at once, and ``largest`` the largest one tensor."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak: int = 0
        self.largest = self._alive = 0

    def _free(self, size: int) -> None:
        self._alive -= size

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = {id(x.untyped_storage()) for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)}
        for storage in (x.untyped_storage() for x in tree_leaves(result) if isinstance(x, Tensor)):
            if id(storage) not in given:  # Views and in-place results allocate nothing.
                self._alive += storage.nbytes()
                self.peak, self.largest = max(self.peak, self._alive), max(self.largest, storage.nbytes())
                weakref.finalize(storage, self._free, storage.nbytes())
        return result
