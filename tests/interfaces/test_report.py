"""The report holds what applies to a model, and nothing that runs or loads."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest

from exports.test_scoring import BASES, TRAINING

RESIDUALS = {"Residuals against fitted", "Scale and location", "Influence", "Autocorrelation"}
HOSTILE = '</text><script>a()</script><img src=//x> $\\q$ "{{7*7}}'


class Page(HTMLParser):
    def __init__(self, api, model, **query):
        super().__init__()
        self.tags, self.text, self.charts, self.addresses = set(), "", set(), []
        self.feed(api.get(f"/models/{model['model_id']}/report", params=query).raise_for_status().text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.charts |= {value for name, value in attributes if name == "aria-label"}
        self.addresses += [value for name, value in attributes if re.search("src|href", name) or "//" in value[:8]]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("fields", "charts"),
    [
        ({"formula": "y ~ poly(x, 3)"}, {"x", "Weights", "Q–Q", *RESIDUALS}),
        ({"formula": "flag ~ x * h", "family": "binomial"}, {"x", "h", "Weights", "Q–Q", "Calibration", *RESIDUALS}),
        ({"formula": "k ~ s(day)", "family": "quasipoisson", "exposure": "u"}, {"day", "Lift", *RESIDUALS}),
        ({"formula": "h ~ x", "family": "multinomial"}, {"x", "Weights", "Q–Q", *RESIDUALS}),
        ({"formula": "y ~ 1", "frequency": "k"}, {"Q–Q", *RESIDUALS}),
        ({"formula": "y ~ x + z", "penalty": {"type": "lasso"}}, {"x", "z", "Q–Q", *RESIDUALS}),
        ({"formula": "I(2 * x) ~ x"}, {"x"}),
        ({"formula": "y ~ factor(k / 2)"}, {"k", "Weights", "Q–Q", *RESIDUALS}),
    ],
)
def test_it_draws_what_applies(api, fields, charts):
    model = api.fit(TRAINING.to_parquet(), **fields)
    page = Page(api, model)
    assert page.charts == charts
    assert api.diagnose(model)["summary"].replace("`", "") in page.text


@pytest.mark.parametrize("basis", BASES[2::3], ids=lambda basis: basis["type"])
def test_each_input_has_a_plot(api, basis):
    page = Page(api, api.fit(TRAINING.to_parquet(), target="y", basis=[basis]))
    assert page.charts & set(TRAINING.columns)


def test_bias_and_variance_come_on_request(api):
    model = api.fit(TRAINING.to_parquet(), formula="y ~ ns(x, 3)")
    assert Page(api, model, bias_variance="true").charts - Page(api, model).charts == {
        "Bias against variance",
        "Bootstrap fits",
    }


def test_users_text_stays_text(api):
    data = TRAINING.rename(columns={"x": HOSTILE}).assign(h=TRAINING.h.replace("a", HOSTILE))
    page = Page(api, api.fit(data[["y", "h", HOSTILE]].to_parquet(), target="y"))
    assert HOSTILE in page.charts and "h[b]" in page.text
    assert not page.tags & {"script", "img", "link", "a"}
    assert all(address.startswith(("#", "data:image/png")) for address in page.addresses)


def test_a_date_that_stands_for_never_is_drawn(api):
    model = api.fit({"day": ["2024-01-01", "2024-03-01", "9999-12-31"] * 3, "y": [*range(9)]}, target="y")
    assert "day" in Page(api, model).charts


def test_many_rows_are_binned(api, rng):
    x = rng.normal(size=200_000)
    model = api.fit({"x": x, "y": rng.poisson(np.exp(x))}, target="y", family="poisson")
    assert len(api.get(f"/models/{model['model_id']}/report").content) < 400_000


def test_an_imported_model_shows_its_weights(api):
    model = api.fit(TRAINING.to_parquet(), formula="y ~ x + h")
    copied = api.post("/models", content=api.get(f"/models/{model['model_id']}/export").content).json()
    assert "h[b]" in Page(api, copied).text
