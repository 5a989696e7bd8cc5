"""A figure beside its limit."""

from dataclasses import dataclass

from hightide.spec.values import Json


@dataclass(frozen=True)
class Target:
    name: str
    found: float
    most: float

    @property
    def is_met(self) -> bool:
        return self.found <= self.most

    def verdict(self, case: str) -> str:
        return f"{'met' if self.is_met else 'MISSED':7}{case}, {self.name}: {self.found:.6g}, at most {self.most:.6g}"

    @property
    def as_json(self) -> Json:
        return {"name": self.name, "found": self.found, "most": self.most, "met": self.is_met}


Measured = tuple[Json, list[Target]]
