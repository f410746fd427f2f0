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
    smooths = [term for term in part.get("terms", ()) if term["smoothness"] or "std_deviation" in term]
    listed = [row for row in part["coefficients"] if all(row["term"] != term["name"] for term in smooths)]
    for row in listed[:_MOST_ROWS]:
        estimate = _figure(row["estimate"]) if row["status"] in ("ok", "fixed") else row["status"]
        band = f" {row['level']}" if row["level"] and row["level"] not in row["name"] else ""
        numbers = [estimate, _figure(row["std_error"], 4), _figure(row["statistic"], 4), *_p_value(row["p_value"])]
        rows.append([name_of(row) + band, *([estimate, "fixed", "", "", ""] if row["status"] == "fixed" else numbers)])
    n_more = len(listed) - _MOST_ROWS
    lines = ["", f"{title}:", *_table(rows), *[f"… and {n_more:,} more"] * (n_more > 0)]
    tests = [
        [name_of(term), f"{term['edf']:.2f}", *(_p_value(term["p_value"]) if "p_value" in term else ["", ""])]
        for term in smooths
    ]
    return [*lines, "", *_table([["Penalised terms:", "edf", "p-value", ""], *tests])] if tests else lines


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
    if "times" in model:
        each = [{key: own for key, own in model.items() if key != "times"}, *model["times"]]
        return "\n\ntimes\n\n".join(map(of_model, each))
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
        for own in (result, result.get("holdout", {}), result.get("cross_validation", {})):
            for name, levels in own.get("actual_over_expected", {}).get("by_column", {}).items():
                fields = ("n_rows", "actual", "expected", "ratio")
                rows = ([label, *(_figure(row[field]) for field in fields)] for label, row in levels.items())
                lines += ["", *_table([[name, *fields], *rows])]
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


def of_estimates(reply: Mapping[str, Any]) -> str:
    lines: list[str] = []
    for target, result in (reply.get("effects") or reply["tests"]).items():
        found = result["each"] if "tests" in reply else result
        rows = [[target, "Estimate", "Std. Error", "Lower", "Upper", "p-value", ""]]
        for row in found:
            numbers = (_figure(row[field], 4) for field in ("estimate", "std_error", "lower", "upper"))
            rows.append([name_of(row), *numbers, *_p_value(row["p_value"])])
        lines += _table(rows)
        lines += [
            line for note in dict.fromkeys(row["note"] for row in found) if note for line in _wrapped(note, "NA: ")
        ]
        if "tests" in reply and len(found) > 1:
            joint = result["joint"]
            kind, df = "F" if len(joint["df"]) == 2 else "χ²", " and ".join(map(_figure, joint["df"]))
            lines.append(
                f"Together: {kind} {_figure(joint['statistic'], 4)} on {df} df, p {_p_value(joint['p_value'])[0]}"
            )
        lines.append("")
    return "\n".join(lines + of_warnings(reply["warnings"])).rstrip()


def of_comparison(reply: Mapping[str, Any]) -> str:
    is_held_out = "differences" in reply
    fields = ("n_rows", "deviance", "rmse", "mae", "gini") if is_held_out else ("edf", "deviance", "aic", "bic")
    rows = [
        [own["model_id"], *(_figure(own.get("holdout", own)[field]) for field in fields)] for own in reply["models"]
    ]
    lines = list(_table([["Held out" if is_held_out else "", *fields], *rows]))
    for own in reply["tests"]:
        found = f"{own['method']} {_figure(own['statistic'], 4)} on {own['df']} df, p {_p_value(own['p_value'])[0]}"
        lines += ["", f"{' and '.join(own['model_ids'])}: {found}"]
    for own in reply.get("differences", ()):
        found = f"{own['measure']} {_figure(own['estimate'], 4)} ± {_figure(own['std_error'], 4)}"
        lines += ["", printable(f"{' less '.join(reversed(own['model_ids']))}: {found}")]
        totals = ("exposure", "actual", "first", "second")
        tenths = [
            [str(place), *(_figure(row[name]) for name in totals)] for place, row in enumerate(own["double_lift"], 1)
        ]
        lines += _table([["Double lift", *totals], *tenths]) if tenths else ()
    return "\n".join(lines + of_warnings(reply["warnings"]))
