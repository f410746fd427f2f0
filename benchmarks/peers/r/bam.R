source("trial.R")
need("mgcv")

data <- data.frame(x, y = y)
formula <- reformulate(sprintf("s(X%d, bs = 'cr', k = %d)", seq_len(ncol(x)), given$size), "y")

tighten(
  function(tolerance) {
    bam(formula, poisson, data, discrete = TRUE, nthreads = given$cores, control = list(epsilon = tolerance))
  },
  function(model) c(deviance(model), sum(model$edf))
)
