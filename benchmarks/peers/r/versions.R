version_of <- function(package) tryCatch(format(packageVersion(package)), error = function(error) NA)
cat(sprintf(
  "R %s (BLAS: %s), mgcv %s, glmnet %s\n",
  getRversion(), basename(extSoftVersion()["BLAS"]), version_of("mgcv"), version_of("glmnet")
))
