"""Naming and building the user's own heads, encoders and data, and deciding when a stored name may be imported."""

import inspect
import json
import pkgutil
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from torch import nn

from hypmetric.errors import InputError, listing, require, suggestion
from hypmetric.runtime.console import log

T = TypeVar("T")


class OwnCode(NamedTuple):
    """A class or function of the user's with its arguments, or a module that the user has built already.

    Attributes:
        class_path: Where it can be imported from, such as ``mine.Relation``.
        init_args: Its arguments, or ``None`` for a module that the user built with arguments unknown to us.
        target: The class, function or module itself, if the user passed that and not its name.
    """

    class_path: str
    init_args: dict[str, Any] | None
    target: Any = None

    @classmethod
    def of(cls, given: Any, init_args: dict[str, Any] | None = None) -> "OwnCode":
        """Describe an import path, a class, a function, a ``partial`` or a module.

        LightningCLI's form ``{"class_path": ..., "init_args": ...}`` is accepted too. The arguments must be values that
        JSON can hold, since checkpoints store them.
        """
        if isinstance(given, OwnCode):
            return given
        if isinstance(given, Mapping):
            require(
                "class_path" in given and set(given) <= {"class_path", "init_args"},
                f"Name a class by class_path and init_args, not by {listing(given) or 'nothing'}.",
            )
            return cls.of(given["class_path"], given.get("init_args"))
        if isinstance(given, partial) and not given.args:
            return cls.of(given.func, given.keywords | (init_args or {}))
        if isinstance(given, nn.Module):
            return cls(_path_of(type(given)), None, given)
        require(isinstance(given, str) or callable(given), f"{given!r} is no import path, class or torch.nn.Module.")
        path = given if isinstance(given, str) else _path_of(given)
        require(isinstance(init_args or {}, Mapping), f"The init_args of {path} must be `name: value` pairs.")
        try:
            plain = json.loads(json.dumps(init_args or {}))
        except TypeError as error:
            raise InputError(f"The arguments of {path} cannot be stored: {error}. Pass a built one instead.") from error
        return cls(path, plain, None if isinstance(given, str) else given)

    @property
    def built(self) -> bool:
        """Whether the user passed a finished module."""
        return isinstance(self.target, nn.Module)

    def factory(self) -> Any:
        """Return the class or function, importing it if only its path is known."""
        return self.target or _imported(self.class_path)

    def build(self, base: type[T], **offered: Any) -> T:
        """Return the user's object, which must be an instance of ``base``.

        It is built from ``init_args``, and from those of the ``offered`` arguments that its signature names.
        """
        made = self.target if self.built else self._call(self.factory(), offered)
        if not isinstance(made, base):
            raise InputError(f"{self.class_path} is not a {base.__name__}. Make it a subclass of that.")
        return made

    def _call(self, factory: Any, offered: dict[str, Any]) -> Any:
        signature = inspect.signature(factory)
        arguments = {name: value for name, value in offered.items() if name in signature.parameters}
        arguments |= self.init_args or {}
        unseen = "" if self.init_args is not None else f"The file does not hold the arguments of {self.class_path}"
        try:
            signature.bind(**arguments)
        except TypeError as error:
            remedy = f"{unseen}, so pass a built one." if unseen else _about_arguments(signature, arguments, offered)
            raise InputError(f"Cannot build {self.class_path}: {error}. {remedy}") from error
        if unseen and set(signature.parameters) - set(arguments) - {"buffers"}:
            log.warning("%s, so it gets its defaults. If it had others, pass a built one.", unseen)
        return factory(**arguments)


def _about_arguments(signature: inspect.Signature, given: dict[str, Any], offered: dict[str, Any]) -> str:
    """Say which arguments a constructor has, and which of ours one that is lacking may have meant."""
    lacking = [name for name, one in signature.parameters.items() if one.default is one.empty and name not in given]
    hints = "".join(suggestion(name, [*offered, "tree_distances"]) for name in lacking)
    options = [name for name in signature.parameters if name not in offered]
    return f"Check its init_args, which may be: {listing(options) or 'none'}.{hints}"


def stored_code(what: str, path: str, init_args: dict[str, Any] | None, named_again: Any, trust_code: bool) -> OwnCode:
    """Return the code for a user's head or encoder that a file names.

    Importing a name runs code, so a file alone must never cause it. The caller has to supply the code again, or trust
    the file.

    Args:
        what: ``head`` or ``encoder``, for the message.
        path: The import path that the file holds.
        init_args: The arguments that the file holds. They are used unless ``named_again`` brings its own.
        named_again: The code as the caller supplies it, in any form that ``OwnCode.of`` takes, or ``None``.
        trust_code: Whether ``path`` may be imported.
    """
    if named_again is not None:
        own = OwnCode.of(named_again)
        return own if own.built or own.init_args else own._replace(init_args=init_args)
    require(
        trust_code,
        f"The file names its own {what}, {path}, and importing that runs its code. If you trust it, pass "
        f"--trust_code true (in Python, trust_code=True), or name the {what} again yourself.",
    )
    return OwnCode(path, init_args)


def _path_of(thing: Any) -> str:
    return f"{thing.__module__}.{getattr(thing, '__qualname__', type(thing).__qualname__)}"


def _imported(path: str) -> Any:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"Cannot import {path}: {error}. Name it as module.Class, with the module installed or in this folder."
        ) from error
    require(callable(found), f"{path} is not a class or function. Name it as module.Class.")
    return found
