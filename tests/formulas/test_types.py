"""Labels and dates are not computed on, and what an expression learns comes from the rows that the fit uses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fitting.reference import numbers, scored
from harness import column, statistics

N = 96
rng = np.random.default_rng(4)
ROWS = pd.DataFrame(
    {
        "school": np.repeat(np.arange(1, 9), 12),
        "room": np.tile(np.repeat([1, 2, 4], 4), 8),
        "x": rng.normal(size=N).round(2),
        "flag": rng.integers(0, 2, N),
        "size": rng.choice(["small", "medium", "large"], N),
        "sold": pd.date_range("2023-11-01", periods=N, freq="5D").strftime("%Y-%m-%d"),
        "quarter": [f"Q{row % 4 + 1} {2001 + row // 4}" for row in range(N)],
        "y": rng.normal(size=N).cumsum().round(2),
    }
)
DATA = ROWS.to_dict("list")


def cluster(by):
    return {"formula": "y ~ x", "covariance": {"type": "cluster", "by": by}}


def hac(order_by):
    return {"formula": "y ~ x", "covariance": {"type": "HAC", "lags": 3, "order_by": order_by}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (cluster("school + room"), "is arithmetic"),
        (cluster("(school * room)"), "is arithmetic"),
        (cluster("school:(room + 1)"), "is arithmetic"),
        (cluster("school | room"), "truth values"),
        ({"formula": "y ~ random_effect(school/room)"}, "(1 | a/b)"),
        ({"formula": "y ~ s(school - room, bs = 're')"}, "is arithmetic"),
        ({"formula": "y ~ s(x, by = school + room)"}, "is arithmetic"),
        ({"formula": "y ~ s(school, room, bs = 're')"}, "which of these numbers is the group"),
        ({"formula": "y ~ x + I(1 | school)"}, "random_effect(group)"),
        ({"formula": "y ~ I(1 | flag)"}, "truth values"),
        ({"formula": "y ~ I(x & flag)"}, "truth values"),
        ({"formula": "y ~ ifelse(room, 1, 2)"}, "truth values"),
        ({"formula": "y ~ x", "where": "sold >= 2024-07-01"}, "in quotes"),
        ({"formula": "y ~ x", "where": "sold < 1/7/2024"}, "in quotes"),
        ({"formula": "y ~ I(sold - 2024-01-01)"}, "in quotes"),
        ({"formula": "y ~ x", "where": "sold > 2024"}, "year(sold)"),
        ({"formula": "y ~ x", "where": "sold + 7 == 20240101"}, "is a date"),
        ({"formula": "y ~ x", "where": "sold %in% c(2023, 2024)"}, "is a date"),
        ({"formula": "y ~ cut(sold, c(2023, 2024, 2025))"}, "is a date"),
        ({"formula": "y ~ month(2 * x)"}, "needs a date"),
        ({"formula": "y ~ x", "where": "size >= 'medium'"}, "has no order"),
        ({"formula": "y ~ x", "where": "factor(size, c('small', 'large')) >= 'Small'"}, "no place in the order"),
        ({"formula": "y ~ I(x * c(1, 2))"}, "is a list"),
        ({"formula": "y ~ ns(x, knots = 1:1e9)"}, "at most"),
        ({"formula": "y ~ C(size, contr.sum)"}, "reference level"),
        ({"formula": "y ~ s(x, bs = 'fs')"}, "The nearest is s(x, by = g)"),
        ({"formula": "y ~ interaction(x, y)"}, "like an ID"),
        ({"formula": "y ~ s(x, bs = 're')"}, "not whole"),
        ({"formula": "y ~ I(x / var(x, y))"}, "takes 1 argument"),
        ({"formula": "y ~ I(cut(x, c(-9, 0, 9)) == '(0,5]')"}, "'(0,9]'"),
        ({"formula": "size ~ x"}, "'multinomial'"),
        (hac("quarter"), "`types`"),
        (hac("size"), "ordered category"),
    ],
)
def test_a_mistake_of_type_is_refused(api, fields, words):
    assert words in api.refusal("/fit", DATA, **fields)["detail"]


def test_groupings_of_folds_and_measures_are_not_arithmetic_either(api):
    model = api.fit(dataset_id=api.upload(DATA)["dataset_id"], formula="y ~ x")
    for fields in ({"cross_validation": {"group_by": "school + room"}}, {"cross_validation": {}, "by": "room * 2"}):
        assert "is arithmetic" in api.refusal("/diagnostics", model_id=model["model_id"], **fields)["detail"]


@pytest.mark.parametrize("by", ["school:room", "interaction(room, school)", "I(10 * school + room)"])
def test_cells_are_the_pairs_that_occur(api, by):
    by_hand = api.fit(DATA | {"cell": (ROWS.school * 10 + ROWS.room).tolist()}, **cluster("cell"))
    assert_allclose(numbers(api.fit(DATA, **cluster(by)), "std_error"), numbers(by_hand, "std_error"))
    assert len(api.fit(DATA, formula=f"y ~ x + random_effect({by})")["terms"][1]["learned"]["levels"]) == 24


def test_periods_run_in_the_order_of_time_once_they_are_dates_or_listed(api):
    shuffled, errors = ROWS.sample(frac=1, random_state=0).to_dict("list"), []
    listed = f"factor(quarter, levels = c({', '.join(map(repr, ROWS.quarter))}))"
    for data, fields in [
        (DATA, hac(None)),
        (shuffled, hac(listed)),
        (shuffled, hac("quarter") | {"types": {"quarter": "datetime"}}),
    ]:
        errors.append(numbers(api.fit(data, **fields), "std_error"))
    assert_allclose(errors[1:], [errors[0]] * 2)


@pytest.mark.parametrize(
    ("where", "n_rows"),
    [
        ("flag & x > 0", ((ROWS.flag == 1) & (ROWS.x > 0)).sum()),
        ("sold + 5 >= '2024-07-01'", (ROWS.sold >= "2024-06-26").sum()),
        ("sold - '2023-11-01' < 50", 10),
        ("pmax(sold, '2024-01-01') == '2024-01-01'", (ROWS.sold <= "2024-01-01").sum()),
        ("sold > median(sold)", N // 2),
        ("ordered(size) < 'n'", (ROWS["size"] != "small").sum()),
        (
            "factor(x > 0) == 'TRUE' & cut(room, seq(0, by = 2, length = 3)) == '(0,2]'",
            ((ROWS.x > 0) & (ROWS.room < 4)).sum(),
        ),
        ("ordered(5 * room) < 20", 64),
        ("!(ifelse(x > 0, size, NA) %in% 'small')", ((ROWS.x <= 0) | (ROWS["size"] != "small")).sum()),
    ],
)
def test_conditions(api, where, n_rows):
    assert statistics(api.fit(DATA, formula="y ~ 1", where=where))["n_rows"] == n_rows


def test_summaries_come_from_the_rows_used_with_their_frequencies(api):
    formula = "y ~ scale(x) + I(x > quantile(x, 0.4)) + ns(room * x, knots = median(room * x))"
    counted = ROWS.assign(n=np.arange(N) % 3, y=ROWS.y.mask(ROWS.x > 1))
    repeated = counted.loc[counted.index.repeat(counted.n)].dropna().query("school > 1")
    model = api.fit(counted.to_parquet(), formula=formula, frequency="n", where="school > 1")
    assert_allclose(numbers(model), numbers(api.fit(repeated.to_parquet(), formula=formula)))
    assert repr(float(repeated.x.std()))[:10] in model["terms"][0]["learned"]["definitions"]["scale(x)"]


def test_a_gap_can_be_filled_with_the_training_mean(api):
    model = api.fit({"x": [1, 2, None, 6], "y": [2, 4, 6, 12]}, formula="y ~ ifelse(is.na(x), mean(x), x)")
    assert_allclose(scored(api.predict(model, {"x": [None, 100]})), [6, 200])


def test_a_numeric_by_multiplies_the_curve_and_a_factor_splits_it(api):
    scaled, split = (api.fit(DATA, formula=f"y ~ s(x, k = 4, by = {by})") for by in ("room", "factor(room)"))
    at = {"x": [0.3] * 3, "room": [0, 1, 4]}
    base, one, four = scored(api.predict(scaled, at))
    assert four - base == pytest.approx(4 * (one - base))
    assert "smooth(x)[0]:room[4]" in column(split)


def test_a_name_is_suggested_only_when_it_is_close(api):
    assert "Did you mean 'log'?" in api.refusal("/fit", DATA, formula="y ~ lgo(room)")["detail"]
    for formula in ("y ~ range(x)", "y ~ salary"):
        assert "Did you mean" not in api.refusal("/fit", DATA, formula=formula)["detail"]
