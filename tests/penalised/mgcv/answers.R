# Simulates rows.csv and stores gam's fits to it in answers.csv. Run it in this folder: Rscript answers.R
library(mgcv)
set.seed(1)
n <- 400
rows <- data.frame(x = runif(n), z = runif(n), w = runif(n), dose = sample(1:4, n, TRUE), g = sample(letters[1:12], n, TRUE))
rows$h <- ifelse(rows$g < "g", "first", "second")
group <- match(rows$g, letters)
rows <- within(rows, {
  surface <- sin(5 * x) * cos(4 * z) + x + rnorm(n, sd = 0.2)
  solid <- sin(4 * x) * cos(3 * z) + sin(5 * w) * x + rnorm(n, sd = 0.2)
  count <- rpois(n, exp(1.5 + sin(5 * x) * cos(4 * z)))
  wave <- sin(2 * pi * x) + 0.3 * z + rnorm(n, sd = 0.3)
  dosed <- dose * (1 + sin(5 * x)) + x^2 + rnorm(n, sd = 0.4)
  grouped <- rnorm(12)[group] + (1 + rnorm(12, sd = 0.5)[group]) * dose + rnorm(n, sd = 0.5)
})
rows[] <- lapply(rows, function(column) if (is.double(column)) round(column, 3) else column)
write.csv(rows, "rows.csv", row.names = FALSE, quote = FALSE)
rows[c("g", "h")] <- lapply(rows[c("g", "h")], factor)

formulas <- list(
  radial = surface ~ s(x, z),
  radial_in_other_units = surface ~ s(I(1000 * x), I(3000 * z), k = 40),
  radial_by = surface ~ h + s(x, z, by = h, k = 20),
  radial_of_three = solid ~ s(x, z, w),
  radial_of_counts = count ~ s(x, z),
  radial_shrunk = surface ~ s(x, z, bs = "ts"),
  radial_shrunk_away = dosed ~ dose + s(x, by = dose, bs = "cr") + s(z, w, bs = "ts"),
  cyclic = wave ~ s(x, bs = "cc", k = 8),
  shrunk = wave ~ s(x, bs = "cs") + s(z, bs = "cs") + s(w, bs = "cs"),
  sizes = surface ~ te(x, z, k = c(5, 8)),
  pure_interaction = surface ~ s(x, bs = "cr") + s(z, bs = "cr") + ti(x, z),
  pure_interaction_of_three = solid ~ te(x, z) + s(w, bs = "cr") + ti(x, w) + ti(x, z, w, k = 4),
  numeric_by = dosed ~ s(x, by = dose, bs = "cr"),
  random_slope = grouped ~ dose + s(dose, g, bs = "re"),
  random_line = grouped ~ dose + s(g, bs = "re") + s(dose, g, bs = "re")
)
answers <- do.call(rbind, lapply(names(formulas), function(name) {
  family <- if (name == "radial_of_counts") poisson() else gaussian()
  fit <- gam(formulas[[name]], family, rows, method = "REML")
  predicted <- predict(fit, rows[1:12, ], type = "response", se.fit = TRUE)
  figures <- list(edf = sum(fit$edf), mean = predicted$fit, std_error = predicted$se.fit)
  if (startsWith(name, "random")) {
    scales <- sapply(fit$smooth, function(smooth) smooth$S.scale)
    figures$std_deviation <- sqrt(fit$sig2 * scales / fit$sp)
    figures$term_edf <- summary(fit)$edf
    figures$estimate <- coef(fit)
  }
  data.frame(model = name, figure = names(figures), values = sapply(figures, function(v) paste(signif(v, 7), collapse = " ")))
}))
write.csv(answers, "answers.csv", row.names = FALSE, quote = FALSE)
