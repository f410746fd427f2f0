version_of <- function(package) tryCatch(format(packageVersion(package)), error = function(error) NA)
packages <- c("mgcv", "glmnet", "ordinal", "pscl", "betareg", "quantreg", "glmmTMB", "lme4", "fixest")
versions <- paste(packages, sapply(packages, version_of), collapse = ", ")
cat(sprintf("R %s (BLAS: %s), %s\n", getRversion(), basename(extSoftVersion()["BLAS"]), versions))
