"""A run's figures as one table and one plot, which a whole run writes into the manual."""

import re
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure

PAGE = Path(__file__).parent.parent / "docs/performance.md"
PLOT = PAGE.parent / "plots/performance.png"


@dataclass(frozen=True)
class Result:
    """`ratio` is the other side's figure, or the allowance, over glmserve's: more is better."""

    group: str
    case: str
    ours: str
    against: str
    ratio: float | None
    target: float | None = 1
    floor: str = ""

    @property
    def is_met(self) -> bool:
        return self.ratio is None or self.target is None or self.ratio >= self.target


def markdown(results: list[Result]) -> str:
    lines = ["| Case | glmserve | Against | Ratio | Target | Floor |", "|---|---|---|---|---|---|"]
    for group, own in groupby(results, lambda result: result.group):
        lines.append(f"| **{group}** | | | | | |")
        for r in own:
            ratio = "" if r.ratio is None else f"{r.ratio:.{1 + (r.ratio < min(1.5 * (r.target or 1), 10))}f}×"
            target = "" if r.target is None else f"{r.target:g}×"
            missed = "" if r.is_met else " **missed**"
            lines.append(f"| {r.case} | {r.ours} | {r.against} | {ratio}{missed} | {target} | {r.floor} |")
    return "\n".join(lines)


def write(results: list[Result], machine: str) -> None:
    text = PAGE.read_text()
    for name, content in {"table": markdown(results), "machine": machine.strip()}.items():
        text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", lambda m, new=content: f"{m[1]}{new}\n{m[2]}", text)
    PAGE.write_text(text)
    _plot([result for result in results if result.ratio is not None and (result.target or 0) > 1])


def _plot(results: list[Result]) -> None:
    figure = Figure(figsize=(9, 1 + 0.2 * len(results)), layout="constrained")
    axes, places = figure.subplots(), range(len(results))
    colours = ["#0072b2" if result.is_met else "#d55e00" for result in results]
    axes.barh(places, [result.ratio - 1 for result in results], 0.6, 1, color=colours)
    axes.plot([result.target for result in results], places, "|k", ms=9)
    axes.set_yticks(places, [result.case for result in results], fontsize=8)
    axes.set(
        xscale="log",
        ylim=(len(results) - 0.5, -0.5),
        xlabel="times as fast as the best peer (tick: target, orange: missed)",
    )
    axes.set_xticks(ticks := [1, 2, 3, 5, 10, 20], [f"{tick}×" for tick in ticks])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PLOT, dpi=90)
