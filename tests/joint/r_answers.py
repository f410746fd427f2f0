"""Simulated data, and R's fits to it. Run this file, with Rscript on the path, to write `r_answers.json` again."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import expit

ANSWERS = Path(__file__).with_suffix(".json")
ZERO = {"formula": "~ z"}
# By name: the request, and the R code that gives `fit` with its `signs`, which turn R's parameters into ours.
CASES = {
    "ordinal": (
        {"formula": "grade ~ x + g", "family": "ordinal", "link": "cloglog", "weights": "k", "offset": "z"},
        'fit <- clm(ordered(grade) ~ x + g + offset(z), data = d, weights = k, link = "cloglog")\n'
        "places <- c(4:6, 1:3)",
    ),
    "beta": (
        {"formula": "share ~ x + g", "family": "beta", "link": "probit", "weights": "k", "dispersion_model": ZERO},
        'fit <- glmmTMB(share ~ x + g, d, beta_family("probit"), dispformula = ~z, weights = k); signs[5:6] <- -1',
    ),
    "gaussian": (
        {"formula": "size ~ x + g", "dispersion_model": {"formula": "~ z + g"}},
        "fit <- glmmTMB(size ~ x + g, d, dispformula = ~ z + g); signs[5:8] <- 2",
    ),
    "inflated": (
        {
            "formula": "count ~ x + g",
            "family": "poisson",
            "exposure": "k",
            "zero_model": {"type": "inflated", "formula": "~ z + offset(-x)"},
        },
        "fit <- zeroinfl(count ~ x + g + offset(log(k)) | z + offset(-x), d, reltol = 1e-15)",
    ),
    "hurdle": (
        {"formula": "count ~ x + g", "family": "poisson", "weights": "k", "zero_model": {"type": "hurdle", **ZERO}},
        "fit <- hurdle(count ~ x + g | z, d, weights = k, reltol = 1e-15); signs[5:6] <- -1",
    ),
    "clustered": (
        {
            "formula": "count ~ x + g",
            "family": "poisson",
            "zero_model": {"type": "inflated", **ZERO},
            "covariance": {"type": "cluster", "by": "site"},
        },
        "fit <- zeroinfl(count ~ x + g | z, d, reltol = 1e-15); covariance <- vcovCL(fit, d$site)",
    ),
    "multinomial": (
        {"formula": "grade ~ x + z", "family": "multinomial", "weights": "k"},
        "fit <- multinom(grade ~ x + z, d, weights = k, reltol = 1e-15, trace = FALSE); estimates <- c(t(coef(fit)))",
    ),
}
_SCRIPT = """
suppressMessages({{library(ordinal); library(pscl); library(glmmTMB); library(nnet); library(sandwich)}})
d <- read.csv("{file}"); signs <- rep(1, 20); places <- covariance <- estimates <- NULL
{code}
if (inherits(fit, "glmmTMB")) {{estimates <- fit$fit$par; covariance <- vcov(fit, full = TRUE)}}
if (is.null(estimates)) estimates <- coef(fit)
if (is.null(covariance)) covariance <- vcov(fit)
if (is.null(places)) places <- seq_along(estimates)
signs <- signs[seq_along(places)]
cat(jsonlite::toJSON(list(estimates = unname(estimates[places] * signs), log_likelihood = as.numeric(logLik(fit)),
  errors = unname(sqrt(diag(covariance))[places] * abs(signs))), digits = 10, auto_unbox = TRUE))
"""


def simulated(n=400):
    rng = np.random.default_rng(7)
    x, z, g, k = rng.normal(size=n), rng.uniform(size=n), rng.choice(list("abc"), n), rng.integers(1, 4, n)
    eta = 0.5 * x + 0.4 * (g == "b")
    columns = {
        "grade": np.digitize(eta + z + rng.logistic(size=n), [-0.5, 0.5, 2]),
        "share": rng.beta(9 * np.exp(z) * expit(eta), 9 * np.exp(z) * expit(-eta)),
        "size": rng.normal(eta, np.exp(z)),
        "count": rng.poisson(k * np.exp(eta)) * (rng.random(n) > expit(2 * z - 2)),
    }
    return pd.DataFrame({"x": x, "z": z, "g": g, "k": k, "site": np.arange(n) % 30, **columns})


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        simulated().to_csv(file := Path(folder) / "data.csv", index=False)
        scripts = {name: _SCRIPT.format(file=file, code=code) for name, (_, code) in CASES.items()}
        answers = {
            name: json.loads(subprocess.check_output(["Rscript", "-"], input=script, text=True))
            for name, script in scripts.items()
        }
    ANSWERS.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(own)}' for name, own in answers.items()) + "\n}\n")
