"""``Choices``: what a user may ask of a report's maps and figures, read and checked."""

from collections.abc import Hashable
from dataclasses import dataclass

from xsdm.io.zones import Zones, ZoneSource, read_zones
from xsdm.providers.credits import sources_of
from xsdm.report.borders import Borders


@dataclass(frozen=True)
class Choices:
    records: bool = True
    """False leaves out whatever gives their places away."""
    dispersal: str | float = "unlimited"
    zones: Zones | None = None
    has_zone_names: bool = False
    borders: Borders | None = None

    @classmethod
    def of(
        cls,
        *,
        records: bool,
        dispersal: str | float,
        zones: ZoneSource | Zones | None,
        by: Hashable | None,
        borders: ZoneSource | Borders | None,
    ) -> "Choices":
        if zones is None and by is not None:
            raise ValueError("by names a column of the zones. Pass zones= too, or leave it out.")
        return cls(
            records,
            dispersal,
            None if zones is None else read_zones(zones, by),
            by is not None,
            None if borders is None else Borders.read(borders),
        )

    @property
    def sources(self) -> list[dict[str, str]]:
        """Whom to credit for zones and borders that xsdm fetched."""
        return [*sources_of("zones", [self.zones]), *sources_of("borders", [self.borders])]

    @property
    def reach(self) -> str:
        """The dispersal, in words."""
        if not isinstance(self.dispersal, str):
            return f"can reach new habitat within {self.dispersal:,g} km of its range"
        return (
            "cannot reach new habitat" if self.dispersal == "none" else "can reach all new habitat"
        )
