# Each script reads the folder that inputs.py wrote, and prints its answers with its tools' versions.
path <- function(name) file.path(commandArgs(TRUE)[1], paste0(name, ".csv"))
values <- function(name) as.matrix(read.csv(path(name), row.names = 1))
obs <- function(name) data.frame(lapply(read.csv(path(paste0(name, "_obs")), row.names = 1), factor))
# Eight rows, evenly spread, keep the files small.
some_rows <- function(x) unname(x[1 + (0:7) * (nrow(x) %/% 8), , drop = FALSE])

report <- function(packages, answers) {
  tools <- c(R = as.character(getRversion()), sapply(packages, function(p) as.character(packageVersion(p))))
  text <- jsonlite::toJSON(c(list(tools = as.list(tools)), answers), digits = I(12), auto_unbox = TRUE, pretty = TRUE)
  cat(text, "\n", sep = "")
}
