"""Upper limits for settings and files. Each is far above real use, and stops a mistake before it fills the memory."""

from hypmetric.errors import InputError, require

RANK = 4096
WIDTH = 65_536  # The width of a hidden layer.
HEAD_OPTION = 65_536  # A count among the options of a head, such as its steps.
INNER_STEPS = 1000  # Of MAML, which keeps the graph of each.
PROTOTYPES = 256  # The prototypes of one class.
HEAD_WEIGHTS = 2**30  # Rank and widths multiply, so their product has a limit too.
EPISODES = 1_000_000
EPISODES_PER_STEP = 10_000
IMAGE_SIDE = 4096
WORKERS = 256
GRID = 10_000  # The combinations of settings in one sweep, or of options for one control.
SEED = 2**32 - 1  # The largest seed that NumPy and Lightning accept.
ARRAY_VALUES = 2**32  # The values in one file of features.
TABLE_BYTES = 2**30  # A text table, or a workbook once it is unpacked.
TABLE_CELLS = 2**27  # The rows of a table times its columns.
WORKBOOK_CELLS = 2**24  # Empty ones count, as far as a filled one comes after them.
PARQUET_ROWS = 20_000_000
CLASSES = 100_000
DEPTH = 64  # Folders inside each other, or the levels of a class tree.


def require_at_most(name: str, value: int | None, limit: int) -> None:
    """Raise ``InputError`` if the setting ``name`` is above its limit. ``None`` always passes."""
    require(value is None or value <= limit, f"{name} can be at most {limit:,}, not {value or 0:,}. Lower it.")


def require_seed(name: str, seed: int) -> None:
    """Raise ``InputError`` for a seed that NumPy would refuse or Lightning would replace."""
    require(0 <= seed <= SEED, f"{name} must be from 0 to {SEED:,}, not {seed:,}.")


def require_within(count: int, limit: int, where: object, unit: str, remedy: str = "Keep only what is needed.") -> None:
    """Raise ``InputError`` if a file or a data set has too many bytes, cells, rows or classes."""
    if count > limit:
        raise InputError(f"{where} has over {limit:,} {unit}, which is the limit. {remedy}")
