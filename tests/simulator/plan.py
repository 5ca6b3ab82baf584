"""What a run is asked to do, and the rounds that follow from it."""

from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from .drivers import THEMES
from .faults import FAULTS
from .faults.base import Fault, Ground
from .plants import PLANTS

FAULTS_A_ROUND = 30
_SHARES: dict[Ground, float] = {"tmpfs": 0.94, "ext4": 0.06, "PostgreSQL": 1}
"""Of a theme's rounds."""


class Setting(NamedTuple):
    theme: str
    ground: Ground
    kinds: list[type[Fault]]


class Assignment(NamedTuple):
    round: int
    setting: Setting
    faults: int


@dataclass
class Plan:
    seed: int
    faults: int
    theme: str | None = None
    kind: str | None = None
    round: int | None = None
    """Repeat this round, in place of going on to the next."""
    plant: str | None = None
    mount: bool = True
    jobs: int = 1
    minutes: float | None = None
    max_failures: int = 1
    until: str | None = None
    """The check whose first failure ends the run."""

    def settings(self) -> list[Setting]:
        """All that it allows, whether or not this system can run them."""
        only_theme = self.theme or (PLANTS[self.plant].theme if self.plant else None)
        asked = [kind for kind in FAULTS if self.kind in (None, kind.name)]
        return [
            Setting(name, ground, kinds)
            for name, theme in THEMES.items()
            for ground in _SHARES
            if only_theme in (None, name) and theme.is_shared == (ground == "PostgreSQL")
            if (kinds := [kind for kind in asked if kind.suits(theme, ground)])
        ]

    def assign(self, rounds_begun: int, settings: list[Setting]) -> Assignment:
        """The next round. It depends on the seed and its number, and not on who plays it."""
        number = rounds_begun if self.round is None else self.round
        themes, faults = list(dict.fromkeys(each.theme for each in settings)), FAULTS_A_ROUND
        if number < len(themes):  # So that a short run has each.
            settings = [each for each in settings if each.theme == themes[number]]
            faults = min(faults, max(self.faults // len(themes), 1))
        weights = [THEMES[each.theme].weight * _SHARES[each.ground] for each in settings]
        (setting,) = Random(f"{self.seed}/{number}").choices(settings, weights)
        return Assignment(number, setting, faults)
