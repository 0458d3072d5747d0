"""Figures, their targets, and the table of them."""

from dataclasses import dataclass
from typing import Optional


@dataclass(frozen=True)
class Target:
    """`reach` must be met; `aim` is the next step."""
    reach: float
    aim: Optional[float] = None
    at_least: bool = False
    of_ratio: bool = False

    def is_met(self, value: float, bound: float) -> bool:
        return value >= bound if self.at_least else value <= bound


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Figure:
    """`beside` is the value of `peer`, in the same unit and from the same run."""
    measure: str
    value: float
    unit: str = ""
    target: Optional[Target] = None
    peer: str = ""
    beside: Optional[float] = None

    @property
    def ratio(self) -> Optional[float]:
        return self.value / self.beside if self.beside else None

    def _amount(self, value: float) -> str:
        return f"{number(value)} {self.unit}".strip().replace(" /", "/")

    def _target_text(self) -> str:
        if not self.target:
            return ""
        show = (lambda bound: f"{number(bound)}x") if self.target.of_ratio else self._amount
        aim = "" if self.target.aim is None else f", aim {show(self.target.aim)}"
        return f"{'>=' if self.target.at_least else '<='} {show(self.target.reach)}{aim}"

    def _verdict(self) -> str:
        target = self.target
        value = self.ratio if target and target.of_ratio else self.value
        if not target or value is None:
            return ""
        if not target.is_met(value, target.reach):
            return "NO"
        return "yes, aim too" if target.aim and target.is_met(value, target.aim) else "yes"

    def cells(self) -> list[str]:
        return [self.measure, self._amount(self.value),
                "" if self.beside is None else f"{self.peer}: {self._amount(self.beside)}",
                "" if self.ratio is None else f"{number(self.ratio)}x",
                self._target_text(), self._verdict()]


def table(figures: list[Figure]) -> str:
    """In Markdown."""
    rows = [["Measure", "Figure", "Beside", "Ratio", "Target", "Reached"],
            *(figure.cells() for figure in figures)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
