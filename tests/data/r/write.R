# Simulates one table and writes it as R does. Run it in this folder, with readr and jsonlite installed.
set.seed(5)
n <- 40
rows <- data.frame(
  job = sample(c("clerk", "welder, senior", "café owner", NA), n, TRUE),
  country = sample(c("DE", "NA", "US"), n, TRUE),
  income = ifelse(runif(n) < 0.1, NA, round(rlnorm(n, 7), 2)),
  share = round(runif(n), 3),
  joined = as.Date("2021-01-01") + sample(900, n),
  member = runif(n) < 0.5,
  y = round(rnorm(n), 3)
)
write.csv(rows, "write.csv")
write.csv2(rows, "write-csv2.csv", row.names = FALSE)
readr::write_csv(rows, "readr.csv")
readr::write_excel_csv2(rows, "readr-excel.csv")
fit <- lm(y ~ ., rows, na.action = na.exclude)
answer <- list(rows = rows, fitted = as.vector(fitted(fit)))
writeLines(jsonlite::toJSON(answer, dataframe = "columns", digits = NA, na = "null"), "answer.json")
