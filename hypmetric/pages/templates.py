"""Filling in Jinja templates. Each page is one HTML file that needs no other."""

from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader


@cache
def _templates_of(package: str) -> Environment:
    loaders = [PackageLoader(name, "") for name in (package, "hypmetric.pages")]
    return Environment(loader=ChoiceLoader(loaders), autoescape=True, trim_blocks=True)


def html(package: str, template: str, /, **values: object) -> str:
    """Fill in a template that lies in this ``package``, and may use those here. All ``values`` are escaped."""
    return _templates_of(package).get_template(template).render(values)
