"""Simulated rows in groups, and R's fits to them. Run this file, with Rscript on the path, to write those again."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import expit

ANSWERS = Path(__file__).with_suffix(".json")


def clustered(*ways):
    return {"covariance": {"type": "cluster", "by": list(ways)}}


# By name: the formula, the request's other fields, and the R code that fits the same formula, F.
MIXED = {
    "slopes and crossed": ("y ~ x + z + (1 + x | g) + (1 | h)", {}, "lmer(F, d)"),
    "uncorrelated": ("y ~ x + z + (x || g)", {"weights": "k"}, "lmer(F, d, weights = k)"),
    "nested": ("y ~ x + z + (1 | region/g)", {}, "lmer(F, d)"),
    "factor slopes": ("y ~ x + (0 + kind | g)", {}, "lmer(F, d)"),
    "probit": (
        "yes ~ x + z + (1 | g)",
        {"family": "binomial", "link": "probit"},
        "glmer(F, d, binomial('probit'), nAGQ = 25)",
    ),
    "logit slopes": ("yes ~ x + z + (1 + x | g) + (1 | h)", {"family": "binomial"}, "glmmTMB(F, d, binomial)"),
    "negative binomial": (
        "count ~ x + z + (1 | g) + (1 | h)",
        {"family": "negative_binomial"},
        "glmmTMB(F, d, nbinom2)",
    ),
    "gamma": ("amount ~ x + z + (1 + x | g)", {"family": "gamma"}, "glmmTMB(F, d, Gamma('log'))"),
    "beta": ("share ~ x + z + (1 | g) + (1 | h)", {"family": "beta"}, "glmmTMB(F, d, beta_family)"),
    "inflated": (
        "sparse ~ x + z + (1 | g) + (1 | h)",
        {"family": "poisson", "zero_model": {"type": "inflated"}},
        "glmmTMB(F, d, poisson, ziformula = ~1)",
    ),
    "spread": ("y ~ x + z + (1 + x | g)", {"dispersion_model": {"formula": "~ x"}}, "glmmTMB(F, d, dispformula = ~x)"),
}
HAC = {"type": "HAC", "lags": 2, "order_by": "h"}
PANEL = {
    "two ways": ("y ~ x + kind | g + h", {}, "feols(F, d)"),
    "nested clusters": ("y ~ x | g + h", clustered("region"), "feols(F, d, cluster = ~region)"),
    "two clusters": ("y ~ x | g + h", clustered("g", "h"), "feols(F, d, cluster = ~g + h)"),
    "cells": (
        "y ~ x | g + kind^h",
        {"weights": "k", "covariance": {"type": "HC1"}},
        "feols(F, d, 'hetero', weights = ~k)",
    ),
    "poisson": (
        "sparse ~ x | g + h",
        {"family": "poisson", **clustered("g")},
        "fepois(F, d, cluster = ~g, glm.tol = 1e-12)",
    ),
    "logit": (
        "yes ~ x | g + h",
        {"family": "binomial", **clustered("g")},
        "feglm(F, d, binomial, cluster = ~g, glm.tol = 1e-12)",
    ),
    "instruments": ("y ~ z | x ~ lever + kind", {"covariance": {"type": "HC1"}}, "feols(F, d, 'hetero')"),
    "absorbed instruments": ("y ~ 1 | g + h | x ~ lever", clustered("g"), "feols(F, d, cluster = ~g)"),
    "plain clusters": ("y ~ x + z", clustered("g", "h"), "with_errors(lm(F, d), vcovCL, ~g + h)"),
    "summed times": ("y ~ x + z", {"covariance": HAC}, "feols(F, d, DK(2) ~ h + unadjusted)"),
    "lags within units": ("y ~ x + z", {"covariance": {**HAC, "by": "g"}}, "feols(F, d, NW(2) ~ g + h + unadjusted)"),
}
_SCRIPT = """
suppressMessages({{library(lmerTest); library(glmmTMB); library(fixest); library(sandwich)}})
d <- read.csv("{file}")
with_errors <- function(fit, covariance, ...) cbind(coef(fit), sqrt(diag(covariance(fit, ...))))
F <- {formula}
fit <- suppressMessages({code})
table <- if (is.matrix(fit)) fit else if (inherits(fit, "fixest")) coeftable(fit) else coef(summary(fit))
if (inherits(fit, "glmmTMB")) table <- table$cond
answer <- list(estimates = I(table[, 1]), errors = I(table[, 2]))
if ("df" %in% colnames(table)) answer$df <- I(table[, "df"])
if (inherits(fit, "fixest")) {{
  answer$n_rows <- nobs(fit)
  if (!is.null(fit$iv_first_stage)) answer$first_stage <- fitstat(fit, "ivwald1")[[1]]$stat
  # The instrumented weight comes after the others, as it does here.
  for (name in c("estimates", "errors")) answer[[name]] <- I(answer[[name]][order(grepl("^fit_", rownames(table)))])
}} else if (!is.matrix(fit)) {{
  variances <- if (inherits(fit, "glmmTMB")) VarCorr(fit)$cond else VarCorr(fit)
  answer$deviations <- I(sort(unlist(lapply(variances, function(own) sqrt(diag(own))))))
  answer$log_likelihood <- as.numeric(logLik(fit))
  answer$aic <- AIC(fit)
}}
cat(jsonlite::toJSON(answer, digits = 10, auto_unbox = TRUE))
"""


def simulated():
    """A panel with gaps. The stream of `RandomState` is the same in every version of numpy."""
    rng = np.random.RandomState(5)
    g, h = np.divmod(np.flatnonzero(rng.uniform(size=720) < 0.8), 12)
    n, effects = len(g), rng.normal(size=(60, 2)) @ [[0.8, 0.2], [0, 0.4]]
    lever, z = rng.normal(size=n), rng.normal(size=60)[g]
    x = 0.7 * lever + 0.7 * rng.normal(size=n)
    eta = (
        (0.4 + effects[g, 1]) * x + 0.3 * z + effects[g, 0] + rng.normal(0, 0.4, 12)[h] + rng.normal(0, 0.5, 10)[g // 6]
    )
    columns = {
        "y": rng.normal(eta),
        "yes": rng.binomial(1, expit(eta)),
        "count": rng.negative_binomial(3, 3 / (3 + np.exp(eta))),
        "sparse": rng.poisson(np.exp(eta)) * (rng.uniform(size=n) < 0.75),
        "amount": np.exp(eta) * rng.gamma(4, 0.25, n),
        "share": rng.beta(12 * expit(eta), 12 * expit(-eta)).clip(1e-6, 1 - 1e-6),
        "kind": rng.choice(list("abc"), n),
        "k": rng.randint(1, 4, n),
    }
    return pd.DataFrame({"g": g, "h": h, "region": g // 6, "x": x, "z": z, "lever": lever, **columns})


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        simulated().to_csv(file := Path(folder) / "data.csv", index=False)
        answers = {}
        for name, (formula, _, code) in (MIXED | PANEL).items():
            whole = code.replace("unadjusted", "ssc(K.adj = FALSE, G.adj = FALSE)")
            script = _SCRIPT.format(file=file, formula=formula, code=whole)
            answers[name] = json.loads(subprocess.check_output(["Rscript", "-"], input=script, text=True))
    ANSWERS.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(own)}' for name, own in answers.items()) + "\n}\n")
