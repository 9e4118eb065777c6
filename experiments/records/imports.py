"""Finding the source files that a module imports, directly or not, by reading its ``import`` statements."""

import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple


class Module(NamedTuple):
    """A module's name, its source file if it has one, and the folders of its submodules."""

    name: str
    file: Path | None
    folders: tuple[Path, ...] = ()

    @property
    def is_installed(self) -> bool:
        """Whether it belongs to Python or to an installed library."""
        places = {part for place in filter(None, (self.file, *self.folders)) for part in place.parts}
        is_pythons = self.name.partition(".")[0] in sys.stdlib_module_names
        return is_pythons or not places.isdisjoint({"site-packages", "dist-packages"})


def locate(name: str) -> Module | None:
    """Find a module without importing it."""
    parent, _, last = name.rpartition(".")
    if name in sys.modules:
        found = getattr(sys.modules[name], "__dict__", {})  # Its own `__getattr__` may import things.
        return _module(name, found.get("__file__"), list(found.get("__path__", ())))
    if not parent:
        spec = find_spec(name)
        return _module(name, spec.origin, list(spec.submodule_search_locations or ())) if spec else None
    above = locate(parent)
    for place in (folder / last for folder in (above.folders if above else ())):
        if (place / "__init__.py").is_file():
            return Module(name, place / "__init__.py", (place,))
        if place.with_suffix(".py").is_file():
            return Module(name, place.with_suffix(".py"))
        if place.is_dir():
            return Module(name, None, (place,))
    return None


def _module(name: str, file: str | None, folders: list[str]) -> Module:
    return Module(name, Path(file) if file and file.endswith(".py") else None, tuple(map(Path, folders)))


def _statements(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements at any depth, the outermost first. ``ast.walk`` would visit every expression too."""
    found = [tree]
    for node in found:  # The list grows during the loop.
        found += [
            inner for part in ("body", "handlers", "orelse", "finalbody", "cases") for inner in getattr(node, part, ())
        ]
        yield node


def _imported_names(module: Module) -> Iterator[str]:
    """Yield what the module's statements import, also inside functions. Some of the names are no modules."""
    package = module.name if module.folders else module.name.rpartition(".")[0]
    with suppress(OSError, SyntaxError):  # A file that cannot be run imports nothing.
        for node in _statements(ast.parse(module.file.read_bytes() if module.file else "")):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                yield from (origin, *(f"{origin}.{alias.name}" for alias in node.names))
    if "." in module.name:
        yield module.name.rpartition(".")[0]  # Python runs a package before any of its modules.


def imported_files(name: str, follows: Callable[[Module], bool]) -> list[Path]:
    """Return the file of a module, and then those that it imports to any depth, as far as ``follows`` accepts them."""
    found, tried = list(filter(None, [locate(name)])), {name}
    for module in found:  # The list grows during the loop.
        new = [other for other in dict.fromkeys(_imported_names(module)) if other not in tried]
        tried.update(new)
        found += filter(follows, filter(None, map(locate, new)))
    return [module.file for module in found if module.file]
