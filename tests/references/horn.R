source("common.R")
set.seed(0)
invisible(capture.output(horn <- paran::paran(values("probes"), iterations = 2000, centile = 95, status = FALSE)))

report("paran", list(observed = horn$Ev[1:10], threshold = horn$RndEv[1:10], rank = horn$Retained))
