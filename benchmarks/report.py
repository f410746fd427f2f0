"""Markdown tables and their cells. A figure that was not measured is None, and shows as a dash."""

from dataclasses import dataclass, field

ABSENT = "–"


@dataclass
class Table:
    title: str
    note: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)

    def markdown(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        lines = [
            "| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |"
            for row in (self.header, ["-" * width for width in widths], *self.rows)
        ]
        return "\n".join([f"## {self.title}", "", self.note, "", *lines, ""])


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ABSENT
    return f"{seconds * 1000:.2f} ms" if abs(seconds) < 0.02 else f"{seconds:.3f} s"


def size(n_bytes: int) -> str:
    return f"{n_bytes / 2**20:,.0f} MiB"


def difference(relative: float | None) -> str:
    return ABSENT if relative is None else f"{relative:.0e}"


def ratio(numerator: float | None, denominator: float) -> float | None:
    return None if numerator is None else numerator / denominator


def times(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.2f}×"


def at_least(value: float | None, target: float) -> str:
    return judged(times(value), value is None or value >= target)


def at_most(value: float, target: float) -> str:
    return judged(times(value), value <= target)


def judged(cell: str, met: bool) -> str:
    return cell if met else f"{cell} **missed**"
