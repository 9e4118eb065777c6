"""A setting: what one column of the table is measured on."""

from typing import NamedTuple

from hypmetric.datamodules.settings import ANY_SHOT, OPEN_SET, STANDARD

USUAL = 5
INCREMENTAL = "incremental"  # The protocol that has sessions of new classes in the place of episodes.


class Setting(NamedTuple):
    """A data set and a kind of episode. Under ``any_shot``, and in a quoted classification, it has no ways or shots."""

    dataset: str
    ways: int | None
    shots: int | None
    protocol: str = STANDARD
    session: int | None = None  # Under `incremental`, with 0 for the base session.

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
        if self.protocol == ANY_SHOT:
            return "any ways and shots"
        fixed = "all classes" if self.ways is None else f"{self.ways}-way {self.shots}-shot"
        if self.protocol == INCREMENTAL:
            return f"{fixed} sessions" if self.session is None else f"{fixed}, session {self.session}"
        return f"{fixed}, open set" if self.protocol == OPEN_SET else fixed

    def __str__(self) -> str:
        return f"{self.dataset}, {self.shape}"
