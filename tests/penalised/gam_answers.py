"""Simulated data for REML, and what mgcv's `gam` makes of it.

`python tests/penalised/gam_answers.py` writes the answers again, with the `Rscript` on the path.
"""

import json
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

ANSWERS = Path(__file__).with_suffix(".json")
# Each model's formula here, and then in mgcv.
FORMULAS = {
    "groups": ("y ~ x + random_effect(g)", "y ~ x + s(g, bs = 're')"),
    "curves": ("y ~ s(x) + s(z)", "y ~ s(x, bs = 'cr') + s(z, bs = 'cr')"),
    "both": ("y ~ s(x) + random_effect(g)", "y ~ s(x, bs = 'cr') + s(g, bs = 're')"),
}
CASES = {"-".join(map(str, case)): case for case in product(("binomial", "poisson"), FORMULAS, (0, 0.2, 0.5), range(3))}
_SCRIPT = """
suppressMessages(library(mgcv))
for (case in split(cases <- read.csv("cases.csv"), seq_len(nrow(cases)))) {
  data <- transform(read.csv(paste0(case$name, ".csv")), g = factor(g))
  control <- gam.control(epsilon = 1e-10, newton = list(conv.tol = 1e-10))
  fit <- gam(as.formula(case$formula), case$family, data, method = "REML", control = control)
  cat(sapply(fit$smooth, function(term) sum(fit$edf[term$first.para:term$last.para])), "\\n")
}
"""


def simulated(family, model, size, seed):
    """`size` is the groups' standard deviation, and the height of the wave in x.

    The stream of `RandomState` is the same in every version of numpy, as stored answers need.
    """
    rng, n_groups = np.random.RandomState(seed), 300 if model == "groups" else 100
    g = np.repeat(np.arange(n_groups), 5)
    x, z = rng.uniform(size=(2, len(g)))
    eta = x - 0.5 + (model != "curves") * size * rng.normal(size=n_groups)[g]
    eta += (model != "groups") * size * np.sin(2 * np.pi * x)
    return {
        "x": x,
        "z": z,
        "g": g,
        "y": rng.binomial(1, expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta)),
    }


def write_answers():
    """The effective degrees of freedom of each case's penalised terms."""
    with tempfile.TemporaryDirectory() as folder:
        for name, case in CASES.items():
            pd.DataFrame(simulated(*case)).to_csv(f"{folder}/{name}.csv", index=False)
        cases = [(name, family, FORMULAS[model][1]) for name, (family, model, _, _) in CASES.items()]
        pd.DataFrame(cases, columns=["name", "family", "formula"]).to_csv(f"{folder}/cases.csv", index=False)
        Path(folder, "fit.R").write_text(_SCRIPT)
        lines = subprocess.check_output(["Rscript", "fit.R"], cwd=folder, text=True).splitlines()
    answers = (json.dumps([round(float(edf), 4) for edf in line.split()]) for line in lines)
    entries = (f'  "{name}": {answer}' for name, answer in zip(CASES, answers, strict=True))
    ANSWERS.write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    write_answers()
