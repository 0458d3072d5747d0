"""Figures, and the table of them that docs/performance.md shows."""

from dataclasses import dataclass
from typing import Optional


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Figure:
    """`beside` is the value of `peer`, in the same unit and from the same run."""
    measure: str
    value: float
    unit: str = ""
    peer: str = ""
    beside: Optional[float] = None

    def _amount(self, value: float) -> str:
        return f"{number(value)} {self.unit}".strip().replace(" /", "/").replace(" %", "%")

    def cells(self) -> list[str]:
        return [self.measure, self._amount(self.value),
                "" if self.beside is None else f"{self.peer}: {self._amount(self.beside)}",
                number(self.value / self.beside) if self.beside else ""]


def table(figures: list[Figure]) -> str:
    """In Markdown."""
    rows = [["Measure", "Figure", "Compared with", "Ratio"],
            *(figure.cells() for figure in figures)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
