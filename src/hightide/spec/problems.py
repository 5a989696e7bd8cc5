"""Mistakes in what a user wrote, each with its place."""

from collections.abc import Iterable
from dataclasses import dataclass


def option(name: str, value: str = "") -> str:
    """Name an option both as the command line's flag and as the field of the Prefect UI's form."""
    flag, field = f"--{name.replace('_', '-')} {value}".strip(), f"{name}: {value}" if value else name
    return f"`{flag}` (in the form, `{field}`)"


@dataclass(frozen=True)
class Problem:
    message: str
    file: str = ""
    line: int | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.message}" if place else self.message


class InputError(Exception):
    """Bad input: nothing was changed, and the exit status is 2."""

    def __init__(self, problems: str | Iterable[Problem]) -> None:
        self.problems = [Problem(problems)] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(map(str, self.problems)))
