"""What each slice of a window ran on, and what that cost."""

from collections.abc import Sequence

from pydantic import BaseModel

from hightide.spec.prices import Price
from hightide.state.windows import WindowRecord
from hightide.windows.bill import charges, total
from hightide.windows.spans import Span


class RanOn(BaseModel):
    chip: str
    price: Price
    zone: str
    """Given only for a slice with a fallback."""
    is_unused: bool
    """It is the slice's reservation, which was billed while the slice ran on a fallback."""
    chip_hours: float
    money: float | None


def ran_on(window: WindowRecord, name: str, spans: Sequence[Span]) -> list[RanOn]:
    """List a slice's sources in the order of their first use. A window that an earlier release booked has none."""
    found: dict[object, RanOn] = {}
    for charge in (charge for span in spans for charge in charges(window, name, span) if charge.chip):
        key = charge.chip, charge.price.model_dump_json(), charge.zone, charge.is_unused
        entry = found.setdefault(key, RanOn.model_validate(charge._asdict() | {"chip_hours": 0, "money": 0}))
        entry.chip_hours += charge.chip_hours
        entry.money = total([entry.money, charge.money])
    return list(found.values())
