"""Replies as text, laid out much as R's `summary` does."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_MOST_ROWS = 200
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_PARTS = {"dispersion": "Log of the dispersion", "zero": "Log odds of a zero", "nu": "Log of nu"}
_MEASURES = ("n_rows", "deviance", "null_deviance", "rmse", "mae", "gini", "loss", "log_loss", "auc", "accuracy")


def printable(text: str) -> str:
    """A control character in a name or a level would be a command to the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def name_of(coefficient: Mapping[str, Any]) -> str:
    label = next((coefficient[key] for key in ("class", "quantile", "part") if key in coefficient), None)
    return str(coefficient["name"]) if label is None else f"{coefficient['name']} ({label})"


def _figure(value: float | None, digits: int = 5) -> str:
    return "NA" if value is None else f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def _p_value(p: float | None) -> list[str]:
    if p is None:
        return ["NA", "   "]
    return ["<2e-16" if p < 2e-16 else f"{p:.3g}", next((stars for bound, stars in _STARS if p < bound), "").ljust(3)]


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "  ".join(
            [name.ljust(first), *(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))]
        ).rstrip()


def _wrapped(text: str, lead: str = "") -> list[str]:
    return textwrap.wrap(printable(text), 100, initial_indent=lead, subsequent_indent=" " * len(lead))


def _listed(values: Mapping[str, Any], names: Sequence[str]) -> str:
    return ", ".join(f"{name} {_figure(values[name])}" for name in names if values.get(name) is not None)


def of_warnings(notices: Sequence[Mapping[str, Any]]) -> list[str]:
    return [line for notice in notices for line in _wrapped(f"{notice['message']} [{notice['code']}]", "Warning: ")]


def _coefficients(title: str, part: Mapping[str, Any]) -> list[str]:
    rows = [["", "Estimate", "Std. Error", "Statistic", "p-value", ""]]
    for row in part["coefficients"][:_MOST_ROWS]:
        estimate = _figure(row["estimate"]) if row["status"] == "ok" else row["status"]
        band = f" {row['level']}" if row["level"] and row["level"] not in row["name"] else ""
        numbers = [estimate, _figure(row["std_error"], 4), _figure(row["statistic"], 4), *_p_value(row["p_value"])]
        rows.append([name_of(row) + band, *numbers])
    n_more = len(part["coefficients"]) - _MOST_ROWS
    smooths = [
        f"{printable(name_of(term))}: edf {term['edf']:.2f}" for term in part.get("terms", ()) if term["smoothness"]
    ]
    return ["", f"{title}:", *_table(rows), *[f"… and {n_more:,} more"] * (n_more > 0), *smooths]


def _groups(fit: Mapping[str, Any]) -> list[str]:
    rows = [["", "Levels", "Effect", "Std. Dev.", "Correlations"]]
    for own in fit.get("random_effects", ()):
        for place, (name, deviation) in enumerate(own["std_deviations"].items()):
            with_earlier = [own["correlations"].get(f"{other}:{name}", "") for other in own["std_deviations"]][:place]
            correlations = " ".join(_figure(value, 3) for value in with_earlier if value != "")
            lead = ["", ""] if place else [own["name"], f"{own['n_levels']:,}"]
            rows.append([*lead, name, _figure(deviation), correlations])
    stages = [
        f"First stage of {printable(own['name'])}: F {_figure(own['statistic'])}" for own in fit.get("first_stage", ())
    ]
    return ["", "Random effects:", *_table(rows)] if len(rows) > 1 else [""] * bool(stages) + stages


def of_model(model: Mapping[str, Any]) -> str:
    spec = model["spec"]
    terms = " + ".join(term["name"] for term in model["terms"] if "part" not in term) or "1"
    lines = [
        f"Model:   {model['model_id']}",
        *_wrapped(spec.get("formula") or f"{', '.join(model['fits'])} ~ {terms}", "Formula: "),
        f"Family:  {spec['family']} ({spec['link']} link)"
        + (f", event {printable(str(spec['positive']))}" if "positive" in spec else ""),
    ]
    for target, fit in model["fits"].items():
        figures, robust = fit["statistics"], spec["covariance"]["type"]
        lines += _coefficients(
            f"Coefficients of {printable(target)}" + f", with {robust} errors" * (robust != "model"), fit
        )
        lines += _coefficients("Thresholds", {"coefficients": fit["thresholds"]}) if "thresholds" in fit else []
        for name, part in fit.get("parts", {}).items():
            lines += _coefficients(_PARTS.get(name, name.capitalize()), part)
        lines += _groups(fit)
        lines += [
            "",
            f"Null deviance: {_figure(figures['null_deviance'])} on {figures['n_rows']:,} rows",
            f"Residual deviance: {_figure(figures['deviance'])} on {_figure(figures['df_residual'])} degrees of "
            "freedom",
            _listed(
                figures | fit.get("penalty", {}),
                ("r_squared", "dispersion", "theta", "power", "nu", "strength", "aic", "bic", "iterations"),
            ),
        ]
    return "\n".join(lines + [""] * bool(model["warnings"]) + of_warnings(model["warnings"]))


def of_diagnostics(reply: Mapping[str, Any]) -> str:
    lines = []
    for result in reply["diagnostics"].values():
        lines += [*_wrapped(result["summary"]), ""]
        for name, check in result["checks"].items():
            if check["verdict"] != "not_applicable":
                remedy = "" if check["verdict"] == "ok" else check["remedy"] or ""
                lines += _wrapped(f"{check['message']} {remedy}", f"{name:<18} {check['verdict']:<9} ")
        if "terms" in result:
            tests = (
                [name_of(t), str(t["df"]), _figure(t["statistic"], 4), *_p_value(t["p_value"])] for t in result["terms"]
            )
            lines += ["", *_table([["Dropping", "Df", "Statistic", "p-value", ""], *tests])]
        for key, title in (("holdout", "Held out: "), ("cross_validation", "Cross-validated: ")):
            lines += ["", *_wrapped(_listed(result[key], _MEASURES), title)] if key in result else []
        if errors := result.get("bias_variance"):
            names = ("error", "bias_squared", "variance", "training_error")
            points = errors.get("curve") or [{**errors, "value": "this model"}]
            lines += [
                "",
                *_table([["", *names], *([str(p["value"]), *(_figure(p[name]) for name in names)] for p in points)]),
            ]
        lines.append("")
    return "\n".join(lines + of_warnings(reply["warnings"])).rstrip()
