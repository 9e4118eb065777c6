"""Writing any text so that LaTeX prints it, under pdfLaTeX too."""

import re
import unicodedata

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # At the start of a row, these two would be read as options of the line break before.
    "*": "{*}",
    "±": r"$\pm$",
    "δ": r"$\delta$",
    '"': "''",
    "≈": r"$\approx$",
    "×": r"$\times$",
}
# pdfLaTeX's default fonts have these letters, and can put these accents on any of their own.
_LETTERS = "ßæÆøØœŒłŁ\u0131–—‘’“”…"
_ACCENTS = {
    **{"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u", "\u0307": "."},
    **{"\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0327": "c"},
}
# Any other character is printed if the engine and its font can, and as its code if not. pdfLaTeX would stop at it.
_MACRO = r"\unicodechar"
_DEFINITION = (
    rf"\ifdefined\Umathchar\providecommand{{{_MACRO}}}[2]{{\iffontchar\font"
    rf'"#2 #1\else[U+#2]\fi}}\else\providecommand{{{_MACRO}}}[2]{{[U+#2]}}\fi'
)


def _character(character: str) -> str:
    if character in _LATEX or character.isascii() or character in _LETTERS:
        return _LATEX.get(character, character)
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return character if character <= "ÿ" else f"\\{_ACCENTS[accents[0]]}{{{letter}}}"  # All fonts have Latin-1.
    return f"{{{_MACRO}{{{character}}}{{{ord(character):04X}}}}}"


def latex_text(text: str) -> str:
    """Escape text so that LaTeX prints it as it is."""
    printable = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", " ", unicodedata.normalize("NFC", text))
    return "".join(map(_character, printable))


def latex_file(lines: list[str]) -> str:
    """Join lines that hold ``latex_text``, after the definition of any macro that they need."""
    needed = [_DEFINITION] if any(_MACRO in line for line in lines) else []
    return "\n".join([*needed, *lines, ""])
