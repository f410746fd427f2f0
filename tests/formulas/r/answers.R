# Simulates rows.csv, and writes R's answers for it to answers.json. Run it in this folder, with jsonlite installed.
library(splines)
set.seed(11)
n <- 120
rows <- data.frame(
  x = round(runif(n, 0, 10), 2), z = round(rnorm(n), 2), k = sample(c(2, 5, 10), n, TRUE),
  g = sample(c("low", "mid", "high"), n, TRUE), h = sample(c("u", "v", NA), n, TRUE),
  day = as.Date("2019-12-20") + sample(800, n, TRUE)
)
rows$y <- round(sin(rows$x) + rows$x * (rows$g == "mid") / 3 + rows$z + rnorm(n), 3)
write.csv(rows, "rows.csv", row.names = FALSE)

week <- function(day) as.numeric(format(day, "%V"))
yday <- function(day) as.numeric(format(day, "%j"))
formulas <- c(
  "y ~ scale(x) + scale(z, center = FALSE) + scale(k, 3, 2) - 1",
  "scale(y) ~ I(x - mean(x)) + I((z - median(z)) / sd(z)) + I(k / max(k))",
  "y ~ I(x > quantile(x, 0.3)) + I(z / var(z, na.rm = TRUE))",
  "y ~ factor(g, levels = c('low', 'mid', 'high'))",
  "y ~ factor(g, c('mid', 'low'), c('M', 'L'))",
  "y ~ factor(k, labels = c('two', 'five', 'ten'))",
  "y ~ factor(g, levels = c('low', 'mid', 'high'), labels = c('rest', 'mid', 'rest'))",
  "y ~ as.factor(k) + as.numeric(factor(g))",
  "y ~ as.numeric(factor(k)) + as.numeric(x > 5) + as.integer(3 * z) + as.numeric(as.character(factor(k)))",
  "y ~ relevel(factor(g, levels = c('low', 'mid', 'high')), ref = 'mid')",
  "y ~ C(factor(k), base = 2)",
  "y ~ C(factor(g), contr.treatment(3, base = 3))",
  "y ~ I(ordered(g, levels = c('low', 'mid', 'high')) >= 'mid')",
  "y ~ cut(x, c(1, 4, 7, 9), labels = c('a', 'b', 'c'))",
  "y ~ cut(x, seq(0, 10, by = 2.5), right = FALSE)",
  "y ~ cut(x, 0:5 * 2, labels = FALSE)",
  "y ~ cut(x, 3, labels = c('a', 'b', 'c'))",
  "y ~ cut(x, quantile(x, 0:4 / 4), include.lowest = TRUE)",
  "y ~ cut(x, c(-Inf, median(x), Inf), labels = c('under', 'over'))",
  "y ~ cut(day, as.Date(c('2019-01-01', '2020-07-01', '2023-01-01')))",
  "y ~ interaction(g, k)",
  "y ~ x:interaction(g, z > 0, drop = TRUE)",
  "y ~ stats::poly(x, 2L) + splines::ns(z, knots = quantile(z, c(0.3, 0.6)))",
  "y ~ bs(x, knots = seq(2, 8, length.out = 3))",
  "y ~ poly(x, 3):g",
  "y ~ poly(x, 2) - 1",
  "y ~ poly(x, 2, raw = TRUE):g",
  "y ~ poly(x, z, degree = 2):factor(k)",
  "y ~ I(h %in% c('u')) + I(k %in% 1:5)",
  "y ~ h",
  "y ~ as.numeric(factor(as.character(k))) + factor(x > 5, levels = c('TRUE', 'FALSE'))",
  "y ~ round(x + 0.005, 2) + I(round(z, digits = 1)) + round(30 * x, -1)",
  "y ~ week(day) + yday(day) + I(day >= '2020-06-01') + as.numeric(day - as.Date('2020-01-01'))"
)
answers <- lapply(formulas, function(text) {
  fit <- lm(as.formula(text), rows, na.action = na.exclude)
  list(formula = text, rank = fit$rank, first = unname(coef(fit)[1]), fitted = head(as.vector(fitted(fit)), 12), deviance = deviance(fit))
})
halves <- c(0.15, 0.25, 0.35, 0.45, 0.55, 0.65, 1.15, 2.675, -0.35, 1234.5, 1e15 + 0.5, round(runif(40, -9, 9), 2) + 0.005)
rounded <- list(x = halves, to_1 = round(halves, 1), to_2 = round(halves, 2), to_tens = round(halves, -1))
writeLines(jsonlite::toJSON(list(fits = answers, rounded = rounded), auto_unbox = TRUE, digits = I(17), na = "null"), "answers.json")
