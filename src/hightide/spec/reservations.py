"""Paths that name a reservation, one of its blocks or one of its sub-blocks."""

import re
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AfterValidator

from hightide.spec.values import Text

_NAME = r"[a-z0-9][-a-z0-9]*"
_PATH = re.compile(
    rf"(?:projects/(?P<project>[-a-z0-9.:]+)/(?:zones/(?P<zone>{_NAME})/)?reservations/)?(?P<name>{_NAME})"
    rf"(?:/reservationBlocks/(?P<block>{_NAME})(?:/reservationSubBlocks/(?P<sub_block>{_NAME}))?)?"
)


@dataclass(frozen=True)
class ReservationPath:
    name: str
    project: str | None = None
    zone: str | None = None
    block: str | None = None
    sub_block: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _PATH.fullmatch(text.strip())):
            raise ValueError(
                f"`{text}` must be NAME or projects/OWNER/reservations/NAME, "
                "optionally followed by /reservationBlocks/B and /reservationSubBlocks/S"
            )
        return cls(**match.groupdict())

    def __str__(self) -> str:
        """The form that GKE takes, which has no zone."""
        owner = f"projects/{self.project}/reservations/" if self.project else ""
        block = f"/reservationBlocks/{self.block}" if self.block else ""
        return owner + self.name + block + (f"/reservationSubBlocks/{self.sub_block}" if self.sub_block else "")


def _checked(text: str) -> str:
    ReservationPath.parse(text)
    return text.strip()


Reservation = Annotated[Text, AfterValidator(_checked)]
