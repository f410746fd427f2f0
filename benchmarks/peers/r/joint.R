# Fits one model with standard errors, and prints the seconds and the deviance: -2 log-likelihood, or twice the loss.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
if (!suppressMessages(require(peer, character.only = TRUE, quietly = TRUE))) quit(status = 3)
values <- readBin(arguments[2], "double", file.size(arguments[2]) / 8)
data <- as.data.frame(matrix(values, ncol = length(strsplit(arguments[3], ",")[[1]])))
inputs <- paste(names(data)[-1], collapse = " + ")
whole <- as.formula(paste("V1 ~", inputs))
part <- as.formula(paste("~", inputs))
if (peer == "ordinal") data$V1 <- ordered(data$V1)

with_errors <- function(fit) {
  vcov(fit)
  -2 * as.numeric(logLik(fit))
}
fits <- list(
  ordinal = function() with_errors(clm(whole, data = data)),
  pscl = function() with_errors(zeroinfl(whole, data = data, dist = "negbin")),
  glmmTMB = function() with_errors(glmmTMB(whole, data, nbinom2, ziformula = part)),
  betareg = function() with_errors(betareg(whole, data = data)),
  mgcv = function() with_errors(gam(list(whole, part), data = data, family = gaulss(b = 0))),
  quantreg = function() {
    fit <- rq(whole, 0.9, data, method = "pfn")
    residuals <- data$V1 - drop(model.matrix(whole, data) %*% coef(fit))
    fit$residuals <- residuals
    summary(fit, se = "ker")
    2 * sum(residuals * (0.9 - (residuals < 0)))
  }
)
cat("ready\n")
flush(stdout())
seconds <- system.time(deviance <- suppressWarnings(fits[[peer]]()))[["elapsed"]]
cat(sprintf("%.6f %.17g\n", seconds, deviance))
