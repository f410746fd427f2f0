# Fits one model with standard errors, and prints the seconds and the deviance, which is marginal with random effects.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
if (!suppressMessages(require(peer, character.only = TRUE, quietly = TRUE))) quit(status = 3)
columns <- strsplit(arguments[3], ",")[[1]]
values <- readBin(arguments[2], "double", file.size(arguments[2]) / 8)
data <- as.data.frame(matrix(values, ncol = length(columns), dimnames = list(NULL, columns)))
for (name in intersect(columns, c("worker", "year", "firm"))) data[[name]] <- as.integer(data[[name]])
for (name in intersect(columns, c("g", "h"))) data[[name]] <- factor(as.integer(data[[name]]))
formula <- as.formula(arguments[4])
family <- arguments[5]

with_errors <- function(fit) {
  vcov(fit)
  -2 * as.numeric(logLik(fit))
}
fits <- list(
  fixest = function() {
    estimator <- if (family == "poisson") fepois else feols
    deviance(estimator(formula, data, cluster = ~worker, nthreads = parallel::detectCores(), notes = FALSE))
  },
  lme4 = function() with_errors(if (family == "gaussian") lmer(formula, data) else glmer(formula, data, family)),
  glmmTMB = function() with_errors(glmmTMB(formula, data, family))
)
cat("ready\n")
flush(stdout())
# As for the service: the best of up to four calls, and of fewer if they are slow.
times <- c()
while (length(times) < 4 && sum(times) < 5) {
  times <- c(times, system.time(deviance <- suppressWarnings(fits[[peer]]()))[["elapsed"]])
}
cat(sprintf("%.6f %.17g\n", min(times), deviance))
