"""How often one call may lose its replica. A request that kills each must not take the fleet."""

from dataclasses import dataclass

IN_A_ROW = 3  # with no output between them
IN_ALL = 4
FORGIVEN_SECONDS = 30  # a replica that served it for so long did not die of it


@dataclass
class Losses:
    in_a_row: int = 0
    in_all: int = 0

    def add(self, progressed: bool, seconds: float) -> None:
        if progressed:
            self.in_a_row = 0
            self.in_all *= seconds < FORGIVEN_SECONDS
        self.in_a_row += 1
        self.in_all += 1

    @property
    def too_many(self) -> bool:
        return self.in_a_row >= IN_A_ROW or self.in_all >= IN_ALL

    @property
    def last_chance(self) -> bool:
        """Such calls go one at a time, so that the guilty one cannot take the others with it."""
        return self.in_a_row == IN_A_ROW - 1
