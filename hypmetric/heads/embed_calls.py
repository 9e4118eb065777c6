"""Finding out whether a head calls ``embed`` itself, in which case calling it beforehand would apply it twice."""

from collections.abc import Iterator
from functools import cache
from inspect import unwrap
from types import CodeType

from hypmetric.runtime.console import log


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the attributes and globals that some code names, also inside its comprehensions and inner functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


@cache
def calls_embed_itself(head: type) -> bool:
    """Return whether ``summarize`` or ``compare`` names ``embed``, directly or through the class's other methods."""
    own = [base for base in reversed(head.__mro__) if not base.__module__.startswith(("hypmetric.", "torch."))]
    methods = {name: unwrap(value) for base in own for name, value in vars(base).items() if callable(value)}
    reached = ["summarize", "compare"]
    for name in reached:  # The list grows during the loop, so calls are followed to any depth.
        if hasattr(methods.get(name), "__code__"):
            reached += set(_names_in(methods[name].__code__)).difference(reached)
    if "embed" in reached:
        remedy = "Remove those calls, and figures and arrays will show its space."
        log.warning("%s calls embed in summarize or compare, so that is left to it. %s", head.__name__, remedy)
    return "embed" in reached
