import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import orjson

from benchmarks.client import Client, Json, Request, ServerError
from benchmarks.report import ABSENT, Table, judged
from benchmarks.server import serve
from benchmarks.study.effect_scenarios import EFFECT_MODELS
from benchmarks.study.group_scenarios import GROUP_MODELS
from benchmarks.study.joint_scenarios import JOINT_MODELS, JointModel
from benchmarks.study.scenarios import FAULTS, MODELS, TRIALS, WEIGHTS, Body, Model

# Rows in a model, and how many models of that size are fitted.
SIZES = {50: 1000, 500: 500, 50_000: 100}
FAULT_SIZES = {400: 200, 50_000: 20}
NEW_ROWS = 400
JOINT_ROWS, N_JOINT_MODELS = 500, 500
NOISE_TERMS, NOISE_MODELS = ("s(u)", "te(u, v)", "random_effect(h)"), ("gaussian", "binomial, 0 or 1", "poisson")
N_EFFECT_MODELS = 2000
NOISE_ROWS, N_NOISE_MODELS = 300, 600
MOST_FALSE_ALARMS, LEAST_CAUGHT, COVERAGE = 0.05, 0.9, (0.94, 0.96)


def post(client: Client, path: str, body: Body) -> Json:
    return client.send(Request("POST", path, orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)))


def violations(client: Client, model_id: str) -> list[str]:
    checks = post(client, "/diagnostics", {"model_id": model_id})["diagnostics"]["y"]["checks"]
    return [name for name, check in checks.items() if check["verdict"] == "violated"]


def coverages(client: Client, model: Model, fitted: Json, rng: np.random.Generator) -> list[float]:
    """Of the intervals for the weights, of those for new rows' means, and of those for their targets."""
    slopes = [row for row in fitted["fits"]["y"]["coefficients"][1:] if row["lower"] is not None]  # else separated
    body, means = model.body(rng, NEW_ROWS)
    result = [np.mean([row["lower"] <= WEIGHTS[row["name"]] <= row["upper"] for row in slopes]), np.nan, np.nan]
    truths = {"confidence": means, "prediction": body["data"]["y"] / (TRIALS if "trials" in body else 1)}
    for position, (interval, truth) in enumerate(truths.items(), 1):
        if interval == "confidence" or not model.name.startswith("quasi"):
            request = {"model_id": fitted["model_id"], "data": body["data"], "interval": interval}
            bounds = post(client, "/predict", request)["predictions"]["y"]
            result[position] = np.mean(
                (np.array(bounds["lower"], float) <= truth) & (truth <= np.array(bounds["upper"], float))
            )
    return result


def coverage_cell(values: np.ndarray, at_least_only: bool) -> str:
    """A miss is marked only where chance cannot explain it: the target lies two standard errors away or more."""
    if np.isnan(values).all():
        return ABSENT
    values = values[~np.isnan(values)]
    share, error = values.mean(), values.std(ddof=1) / np.sqrt(len(values))
    met = share + 2 * error >= COVERAGE[0] and (at_least_only or share - 2 * error <= COVERAGE[1])
    return judged(f"{share:.1%} ± {100 * error:.1f}", met)


def correct_models(client: Client, scale: float) -> Iterator[Table]:
    header = ["Family", "Rows", "Models", "Any `violated`", "Most often", "Weights", "Mean", "New row"]
    table = Table("Correct models", "False alarms, and the coverage of 95% intervals with its standard error.", header)
    for number, model in enumerate(MODELS):
        for n_rows, n_models in SIZES.items():
            alarms, covered, by_check = [], [], Counter[str]()
            for replicate in range(max(round(n_models * scale), 2)):
                rng = np.random.default_rng([number, n_rows, replicate])
                fitted = post(client, "/fit", model.body(rng, n_rows)[0])
                by_check.update(found := violations(client, fitted["model_id"]))
                alarms.append(bool(found))
                covered.append(coverages(client, model, fitted, rng))
            client.delete_created()
            rate, (weight, mean, new_row) = np.mean(alarms), np.array(covered).T
            cells = [
                coverage_cell(weight, False),
                coverage_cell(mean, False),
                coverage_cell(new_row, model.is_discrete),
            ]
            commonest = by_check.most_common(1)[0][0] if by_check else ABSENT
            table.rows.append(
                [
                    model.name,
                    f"{n_rows:,}",
                    f"{len(alarms):,}",
                    judged(f"{rate:.1%}", rate <= MOST_FALSE_ALARMS),
                    commonest,
                    *cells,
                ]
            )
    yield table


def _covers(rows: list[Json], truths: list[float]) -> float:
    return float(
        np.mean(
            [
                own["lower"] <= truth <= own["upper"]
                for own, truth in zip(rows, truths, strict=True)
                if own["lower"] is not None
            ]
            or np.nan
        )
    )


def joint_coverages(client: Client, model: JointModel, fitted: Json, rng: np.random.Generator) -> list[float]:
    """Of the mean's weights, of the other parts', of `/predict`'s results, and of new rows' targets."""
    fit = fitted["fits"]["y"]
    slopes = [row for row in fit["coefficients"] if row["name"] != "intercept"]
    tables = {name: own["coefficients"] for name, own in fit.get("parts", {}).items()} | {
        "threshold": fit.get("thresholds")
    }
    others = [(row, own[row["name"]]) for part, own in model.parts.items() for row in tables[part]]
    result = [
        _covers(slopes, list(map(model.slopes, slopes))),
        _covers([row for row, _ in others], [own for _, own in others]),
    ]
    body, truths = model.body(rng, NEW_ROWS)
    for interval, truth in {"confidence": truths, "prediction": body["data"]["y"]}.items():
        if interval == "prediction" and not model.has_distribution:
            return [*result, np.nan]
        bounds = post(client, "/predict", {"model_id": fitted["model_id"], "data": body["data"], "interval": interval})[
            "predictions"
        ]["y"]
        lower, upper = (
            np.array([*own.values()] if isinstance(own, dict) else own, float)
            for own in (bounds["lower"], bounds["upper"])
        )
        result.append(float(np.mean((lower <= truth) & (truth <= upper))))
    return result


def correct_joint_models(client: Client, scale: float) -> Iterator[Table]:
    header = ["Model", "Any `violated`", "Most often", "Weights", "Other parts", "Mean", "New row"]
    n_models = max(round(N_JOINT_MODELS * scale), 2)
    table = Table("Several predictors", f"The same for {n_models:,} models of {JOINT_ROWS} rows each.", header)
    for number, model in enumerate(JOINT_MODELS):
        alarms, covered, by_check = [], [], Counter[str]()
        for replicate in range(n_models):
            rng = np.random.default_rng([number, JOINT_ROWS, replicate])
            fitted = post(client, "/fit", model.body(rng, JOINT_ROWS)[0])
            by_check.update(found := violations(client, fitted["model_id"]))
            alarms.append(bool(found))
            covered.append(joint_coverages(client, model, fitted, rng))
        client.delete_created()
        rate, commonest = np.mean(alarms), by_check.most_common(1)[0][0] if by_check else ABSENT
        cells = map(coverage_cell, np.array(covered).T, [False, False, False, model.is_discrete])
        table.rows.append([model.name, judged(f"{rate:.1%}", rate <= MOST_FALSE_ALARMS), commonest, *cells])
    yield table


def correct_group_models(client: Client, scale: float) -> Iterator[Table]:
    header = [
        "Model",
        "Models",
        "Any `violated`",
        "Mean slope, of the truth",
        "Mean SD, of the truth",
        "Slope's interval",
    ]
    table = Table("Rows in groups", "With no effect, the test's size is what the interval misses.", header)
    for number, model in enumerate(GROUP_MODELS):
        results = []
        for replicate in range(max(round(model.n_models * scale), 2)):
            fitted = post(client, "/fit", model.body(np.random.default_rng([number, replicate])))
            fit = fitted["fits"]["y"]
            slope, groups = fit["coefficients"][-1], fit.get("random_effects")
            deviation = groups[0]["std_deviations"]["intercept"] if groups else np.nan
            is_covered = slope["lower"] <= model.slope <= slope["upper"]
            results.append([bool(violations(client, fitted["model_id"])), slope["estimate"], deviation, is_covered])
        client.delete_created()
        alarms, slopes, deviations, covered = np.array(results, float).T
        shares = [slopes.mean() / model.slope if model.slope else np.nan, deviations.mean() / model.deviation]
        cells = [ABSENT if np.isnan(share) else f"{share:.1%}" for share in shares]
        rate = judged(f"{alarms.mean():.1%}", alarms.mean() <= MOST_FALSE_ALARMS)
        table.rows.append([model.name, f"{len(results):,}", rate, *cells, coverage_cell(covered, False)])
    yield table


def average_effects(client: Client, scale: float) -> Iterator[Table]:
    n_models = max(round(N_EFFECT_MODELS * scale), 2)
    about = f"Coverage of the true effects in each model's own rows, over {n_models:,} models of 1,000 rows."
    table = Table("Average effects", about, ["Model", "A number's slope", "A treatment's contrast"])
    for number, model in enumerate(EFFECT_MODELS):
        covered = []
        for replicate in range(n_models):
            body, truths = model.body(np.random.default_rng([number, replicate]))
            found = post(client, "/effects", {"model_id": post(client, "/fit", body)["model_id"]})["effects"]["y"]
            covered.append([row["lower"] <= truth <= row["upper"] for row, truth in zip(found, truths, strict=True)])
        client.delete_created()
        table.rows.append([model.name, *(coverage_cell(own, False) for own in np.array(covered, float).T)])
    yield table


def planted_faults(client: Client, scale: float) -> Iterator[Table]:
    header = ["Check", "Family", "Fault", *(f"Caught in {n_rows:,} rows" for n_rows in FAULT_SIZES)]
    table = Table("Planted faults", "How often the fault's own check says `violated`.", header)
    for number, fault in enumerate(FAULTS):
        row = [fault.check, fault.family, fault.name]
        for n_rows, n_models in FAULT_SIZES.items():
            bodies = (
                fault.body(np.random.default_rng([number, n_rows, r]), n_rows)
                for r in range(max(round(n_models * scale), 2))
            )
            caught = [fault.check in violations(client, post(client, "/fit", body)["model_id"]) for body in bodies]
            client.delete_created()
            row.append(judged(f"{np.mean(caught):.0%} of {len(caught)}", np.mean(caught) >= LEAST_CAUGHT))
        table.rows.append(row)
    yield table


def term_tests(client: Client, scale: float) -> Iterator[Table]:
    header = ["Term", *(f"{name}, {NOISE_ROWS} rows" for name in NOISE_MODELS)]
    table = Table("Tests of penalised terms", "How often p < 0.05 for a term that is pure noise.", header)
    n_models = max(round(N_NOISE_MODELS * scale), 2)
    for term in NOISE_TERMS:
        row = [f"`{term}`"]
        for model in (model for model in MODELS if model.name in NOISE_MODELS):
            rejected = []
            for replicate in range(n_models):
                rng = np.random.default_rng([len(term), replicate])
                body, _ = model.body(rng, NOISE_ROWS)
                body["data"] |= {
                    "u": rng.random(NOISE_ROWS),
                    "v": rng.random(NOISE_ROWS),
                    "h": rng.integers(15, size=NOISE_ROWS),
                }
                fitted = post(client, "/fit", {**body, "formula": f"{body['formula']} + {term}"})
                found = post(client, "/diagnostics", {"model_id": fitted["model_id"], "include": ["terms"]})
                rejected.append(found["diagnostics"]["y"]["terms"][-1]["p_value"] < 0.05)
            client.delete_created()
            row.append(f"{np.mean(rejected):.1%} of {n_models}")
        table.rows.append(row)
    yield table


SECTIONS = {
    "faults": planted_faults,
    "correct": correct_models,
    "joint": correct_joint_models,
    "groups": correct_group_models,
    "effects": average_effects,
    "terms": term_tests,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.study", description="Simulate the checks and intervals."
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of models fitted")
    parser.add_argument("--only", action="append", choices=SECTIONS)
    arguments = parser.parse_args()
    with TemporaryDirectory(prefix="glmserve-study-") as folder, serve(Path(folder)) as server:
        for name in arguments.only or SECTIONS:
            for table in SECTIONS[name](server.client, arguments.scale):
                print(table.markdown(), flush=True)


if __name__ == "__main__":
    try:
        main()
    except ServerError as error:
        sys.exit(str(error))
