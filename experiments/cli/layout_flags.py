"""The flags by which several commands are told how a user's data is laid out."""

from collections.abc import Callable


def add_column_flags(add: Callable[..., object]) -> None:
    """Add the flags that say how examples are laid out, with a parser's ``add_argument``."""
    add("--path_column", metavar="NAME", help="a manifest's column of images, where that cannot be told")
    add("--label_column", metavar="NAME", help="a manifest's column of labels; its number if there is no header")
    add("--split_column", metavar="NAME", help="a manifest's column of train, val and test, where that cannot be told")
    add(
        "--parents_column", metavar="NAME", help="a manifest's column of the groups above each class, as in fruit/apple"
    )
    add("--group_column", metavar="NAME", help="a manifest's column of stations, patients or days, to hold out whole")
    add("--group_level", type=int, metavar="N", help="the level of folders that names those, from 1; 0 for none")
    add(
        "--encoding",
        metavar="NAME",
        help="that of text files which are not Unicode, such as cp1250; by default a guess",
    )
