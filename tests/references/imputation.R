source("common.R")
probes <- values("probes")
with_nan <- values("probes_with_nan")
hidden <- which(is.na(t(with_nan))) # In row order, as NumPy lists them.

imputed <- function(rank) {
  guesses <- t(missMDA::imputePCA(with_nan, rank, threshold = 1e-10)$completeObs)[hidden]
  list(first_values = signif(guesses[1:40], 6), error = sqrt(mean((guesses - t(probes)[hidden])^2)))
}

report("missMDA", list(by_rank = sapply(as.character(4:10), function(k) imputed(as.integer(k)), simplify = FALSE)))
