"""A setting: what one column of the table is measured on."""

from typing import NamedTuple

from hypmetric.datamodules.episodic import STANDARD
from hypmetric.datamodules.protocols import AnyShotData, OpenSetData

USUAL = 5


class Setting(NamedTuple):
    """A data set and a kind of episode. Under ``any_shot``, and in a quoted classification, it has no ways or shots."""

    dataset: str
    ways: int | None
    shots: int | None
    protocol: str = STANDARD

    @property
    def usual_ways(self) -> int:
        """The ways of the standard episodes that stand for it, as where the nearest of several runs is chosen."""
        return self.ways or USUAL

    @property
    def usual_shots(self) -> int:
        """Likewise their shots."""
        return self.shots or USUAL

    @property
    def shape(self) -> str:
        """Its episodes in words."""
        if self.protocol == AnyShotData.protocol:
            return "any ways and shots"
        fixed = "all classes" if self.ways is None else f"{self.ways}-way {self.shots}-shot"
        return f"{fixed}, open set" if self.protocol == OpenSetData.protocol else fixed

    def __str__(self) -> str:
        return f"{self.dataset}, {self.shape}"
