# Shared by the peers in R. The arguments are a file of doubles, a column at a time with the target last, and then
# options as name=number,number,...

arguments <- commandArgs(trailingOnly = TRUE)
pairs <- strsplit(arguments[-1], "[=,]")
given <- setNames(lapply(pairs, function(pair) as.numeric(pair[-1])), sapply(pairs, `[`, 1))

columns <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), given$rows)
x <- columns[, -ncol(columns)]
y <- columns[, ncol(columns)]
rm(columns)

need <- function(package) {
  if (!suppressMessages(suppressWarnings(require(package, character.only = TRUE, quietly = TRUE)))) quit(status = 3)
}

# Times `fit` at the first tolerance that reaches the goal. `measure` gives a model's deviance and one more figure.
tighten <- function(fit, measure) {
  for (tolerance in given$tolerances) {
    seconds <- system.time(model <- fit(tolerance))[["elapsed"]]
    reached <- measure(model)
    if (reached[1] <= given$goal) break
  }
  while (length(seconds) <= given$repeats && sum(seconds) < given$budget) {
    seconds <- c(seconds, system.time(fit(tolerance))[["elapsed"]])
  }
  cat(sprintf("%.17g", c(min(seconds), tolerance, reached)), "\n")
}
