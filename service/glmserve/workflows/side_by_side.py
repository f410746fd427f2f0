"""Several models' weights in one table, as papers print them."""

import re
from collections.abc import Sequence
from typing import Literal

import pyarrow as pa

from glmserve.core.families.traits import MEAN, THRESHOLD
from glmserve.core.inference.coefficients import Coefficient
from glmserve.core.inference.estimation import TargetFit, tables_of
from glmserve.core.levels import level_label
from glmserve.schemas.fit import Model
from glmserve.tables.writing import as_csv

_STARS = (0.05, 0.01, 0.001)
_LEGEND = "Standard errors are in brackets. * p < 0.05, ** p < 0.01, *** p < 0.001."
_IN_LATEX = {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"}
_IN_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_IN_LATEX |= {own: f"\\{own}" for own in "&%$#_{}"}


def full_name(row: Coefficient, part: str) -> str:
    """For a class, a quantile or another part than the mean, it ends in that, in brackets."""
    label = row.get("class", row.get("quantile", None if part in (MEAN, THRESHOLD) else part))
    return row["name"] if label is None else f"{row['name']} ({level_label(label)})"


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}".rstrip(".")


def _weights(fit: TargetFit) -> dict[str, tuple[str, str]]:
    """A smooth is one line, since its single weights mean nothing."""
    cells = {}
    for part, rows in tables_of(fit).items():
        own = fit if part == MEAN else fit.get("parts", {}).get(part)
        smooths = {term["name"]: term for term in (own.get("terms", ()) if own else ()) if term["smoothness"]}
        for row in rows:
            term = smooths.get(row["term"])
            p_value = row["p_value"] if term is None else term.get("p_value")
            stars = "*" * sum(p_value is not None and p_value < bound for bound in _STARS)
            if term is not None:
                cells[full_name({**row, "name": row["term"]}, part)] = f"edf {term['edf']:.1f}{stars}", ""
            else:
                below = _figure(row["std_error"]) if row["status"] == "ok" else row["status"]
                cells[full_name(row, part)] = _figure(row["estimate"]) + stars, below and f"({below})"
    return cells


def _footing(model: Model, target: str) -> dict[str, str]:
    fit, spec = model["fits"][target], model["spec"]
    figures, effects = fit["statistics"], fit.get("random_effects", ())
    return {
        **{
            f"SD of {name} by {own['name']}": _figure(sd)
            for own in effects
            for name, sd in own["std_deviations"].items()
        },
        "Absorbed": ", ".join(term["name"] for term in model["terms"] if "effects" in term["learned"] and not effects),
        "Target": target,
        "Family": spec.family,
        "Errors": spec.covariance.type,
        "Rows": f"{figures['n_rows']:,}",
        "R squared": _figure(figures.get("r_squared")),
        "AIC": "" if figures["aic"] is None else f"{figures['aic']:,.1f}",
    }


def side_by_side(models: Sequence[Model], targets: Sequence[str], style: Literal["markdown", "latex", "csv"]) -> str:
    if style == "csv":
        return _as_csv(models, targets)
    weights = [_weights(model["fits"][target]) for model, target in zip(models, targets, strict=True)]
    footings, head = list(map(_footing, models, targets)), ["", *(f"({place + 1})" for place in range(len(models)))]
    body = [
        row
        for name in dict.fromkeys(name for own in weights for name in own)
        for line, lead in enumerate([name, ""])
        if any(row := [lead, *(own.get(name, ("", ""))[line] for own in weights)])
    ]
    names = dict.fromkeys(name for own in footings for name, cell in own.items() if cell)
    foot = [[name, *(own.get(name, "") for own in footings)] for name in names]
    if style == "markdown":
        lines = [
            [re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(cell.split())) for cell in row]
            for row in (head, *body, *foot)
        ]
        lines.insert(1, [":--", *["--:"] * len(models)])
        return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n" + _LEGEND.replace("*", r"\*") + "\n"
    blocks = ["".join(f"{' & '.join(map(_as_latex, row))} \\\\\n" for row in rows) for rows in ([head], body, foot)]
    legend = f"\\multicolumn{{{len(head)}}}{{l}}{{\\footnotesize {_as_latex(_LEGEND)}}}\n"
    return "\\hline\n".join([f"\\begin{{tabular}}{{l{'c' * len(models)}}}\n", *blocks, legend]) + "\\end{tabular}\n"


def _as_latex(text: str) -> str:
    return "".join(_IN_LATEX.get(own, own) for own in " ".join(text.split()))


def _as_csv(models: Sequence[Model], targets: Sequence[str]) -> str:
    """Unrounded, for a spreadsheet: three columns for each model."""
    fits = [model["fits"][target] for model, target in zip(models, targets, strict=True)]
    each = [{full_name(row, part): row for part, rows in tables_of(fit).items() for row in rows} for fit in fits]
    names, figures = list(dict.fromkeys(name for own in each for name in own)), ("n_rows", "r_squared", "aic")
    columns = {"name": pa.array([*names, *(f"({name})" for name in figures)])}
    for place, (rows, fit) in enumerate(zip(each, fits, strict=True), 1):
        for field in ("estimate", "std_error", "p_value"):
            cells = [rows[name].get(field) if name in rows else None for name in names]
            cells += [fit["statistics"].get(name) if field == "estimate" else None for name in figures]
            columns[f"{field}_{place}"] = pa.array(cells, pa.float64())
    return as_csv(pa.table(columns)).decode()
