"""The flags that several commands share. Each function takes a parser's ``add_argument``."""

from collections.abc import Callable

from hypmetric.formats.older_configs import TRUST_DATA
from hypmetric.runtime.process import find_modules_here

Add = Callable[..., object]
COLUMNS = {
    "--path_column": "a manifest's column of images, where that cannot be told",
    "--label_column": "a manifest's column of labels; its number if there is no header",
    "--split_column": "a manifest's column of train, val and test, where that cannot be told",
    "--parents_column": "a manifest's column of the nodes above each class, as in fruit/apple",
    "--group_column": "a manifest's column of stations, patients or days, to hold out whole",
}


def add_switch(add: Add, flag: str, meaning: str) -> None:
    """Add a flag that takes ``true`` or ``false``, as those of ``hypmetric run`` do. Alone, it means ``true``."""
    add(flag, type=str.lower, nargs="?", const="true", choices=["true", "false"], help=meaning)


def add_precision_flag(add: Add) -> None:
    """Add ``--precision``, which is ``None`` if it is not given."""
    meaning = "the encoder's arithmetic; by default auto, which is bfloat16 where the device has that natively"
    add("--precision", choices=["auto", "float32", "bfloat16"], help=meaning)


def add_trust_data_flag(add: Add) -> None:
    """Add ``--trust_data``."""
    add_switch(add, "--trust_data", TRUST_DATA)


def add_column_flags(add: Add) -> None:
    """Add the flags that say how examples are laid out."""
    for flag, meaning in COLUMNS.items():
        add(flag, metavar="NAME", help=meaning)
    add("--group_level", type=int, metavar="N", help="the level of folders that names those, from 1; 0 for none")
    encoding = "that of text files which are not Unicode, such as cp1250; by default a guess"
    add("--encoding", metavar="NAME", help=encoding)
    add(
        "--allow_ambiguous",
        action="store_true",
        default=None,
        help="take `unsorted` for a class, and a photo's last label",
    )


def add_trust_flag(add: Add) -> None:
    """Add ``--trust_code``, whose text ``trusts_code`` reads."""
    meaning = "import a head, control or encoder of your own that the run or the classifier names"
    add_switch(add, "--trust_code", meaning)


def trusts_code(flag: str | None) -> bool:
    """Return whether the user trusts the code that a file names. If so, modules in the working folder are found."""
    if flag == "true":
        find_modules_here()
    return flag == "true"
