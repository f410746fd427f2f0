source("trial.R")
need("glmnet")

# A forking backend for the folds, as doMC would register, so that no further package is needed.
foreach::setDoPar(function(loop, body, scope, data) {
  steps <- as.list(iterators::iter(loop))
  parallel::mclapply(steps, function(step) eval(body, step, scope), mc.cores = given$cores)
})

spreads <- sqrt(colMeans(x^2) - colMeans(x)^2)

tighten(
  function(tolerance) {
    set.seed(0)
    cv.glmnet(
      x, y,
      family = "binomial", nfolds = given$folds, thresh = tolerance,
      lambda = if (given$tuned) given$strengths, parallel = given$tuned && .Platform$OS.type == "unix",
      type.logistic = if (given$tuned) "modified.Newton" else "Newton"
    )
  },
  function(model) {
    weights <- as.numeric(coef(model, s = given$strength))
    eta <- weights[1] + x %*% weights[-1]
    penalty <- given$strength * sum(abs(weights[-1]) * spreads)
    c(2 * sum(log1p(exp(eta)) - y * eta) + 2 * length(y) * penalty, min(model$cvm))
  }
)
