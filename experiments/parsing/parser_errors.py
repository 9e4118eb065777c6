"""Turning jsonargparse's errors, which list every type that a setting might have had, into one plain sentence."""

import re

_NOISE = ("Does not validate", "Subtypes:", "Errors:", "Given value", "Expected a path but", "Parser key")
_TYPES = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text", "NoneType": "null"}


def _in_words(expected: str) -> str:
    literal = re.search(r"Literal\[(.*?)\]", expected)
    if literal:
        return literal[1].replace("'", "")
    name = re.findall(r"\w+", expected.partition(". Got")[0])[-1]
    return _TYPES.get(name, "a list" if name in ("list", "Iterable") else f"a {name}")


def one_line(error: Exception) -> str:
    """Return a sentence that names the setting, and says what is wrong with its value."""
    text = re.sub(
        r"(?s)Not a valid subclass of \w+\s+Subclass types expect.*?(?=- Expected|Given value|$)", "", str(error)
    )
    old = re.search(r"\bpytorch_lightning(\.[\w.]+)", text)
    if old:
        return f"{old[0]} is from Lightning's old package. Write lightning.pytorch{old[1]}."
    keys = re.findall(r'Parser key "(.+?)"', text)
    lines = [line.strip(" -") for line in text.splitlines()]
    lines = list(dict.fromkeys(line for line in lines if line and not line.startswith(_NOISE)))
    causes = [line for line in lines if not line.startswith("Expected a")]
    expected = [_in_words(line) for line in lines if line.startswith("Expected a")]
    if len(keys) > 1 or not causes or causes[-1].endswith(":"):  # The innermost setting has a value of a wrong type.
        given = re.findall(r"(?:Given|Got) value: (.*)", text)
        causes = [line for line in causes if line.endswith(":")]
        causes.append(f"Give {' or '.join(dict.fromkeys(expected))}" + (f", not {given[0]:.60}" if given else ""))
    message = (f"{'.'.join(dict.fromkeys(keys))}: " if keys else "") + " ".join((causes if expected else lines)[:6])
    return message if message.endswith(".") else f"{message}."
