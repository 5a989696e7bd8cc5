"""What the record holds of Compute Engine's host maintenance."""

from datetime import datetime

from hightide.state.stored import Stored


class Maintenance(Stored):
    """A slice's next, present or last maintenance. Its nodes say the same, but GKE may delete them."""

    start: datetime
    """When Google's maintenance window opens, or `began` if that was earlier."""
    began: datetime | None = None
    """When its hosts were first seen to be taken."""
    is_over: bool = False
    """The hosts are back, or it was cancelled."""


class Announcement(Stored):
    """A maintenance window of a reservation, a block or a sub-block."""

    place: str
    """The path of the reservation, block or sub-block."""
    start: datetime
    end: datetime | None = None
