source("common.R")
counts <- values("lung")
site <- obs("lung")$SiteSampled

axes <- function(values, vectors) list(eigenvalues = values[1:5], scores = some_rows(vectors[, 1:3]))

answers <- function(d) {
  classical <- function(d) with(cmdscale(d, 3, eig = TRUE), axes(eig, points))
  corrected <- function(correction) {
    fit <- vegan::wcmdscale(d, eig = TRUE, add = correction)
    c(axes(fit$eig, fit$points), constant = fit$ac)
  }
  set.seed(0)
  test <- vegan::adonis2(d ~ site, permutations = 9999)
  list(
    pcoa = list(
      none = classical(d), sqrt = classical(sqrt(d)), lingoes = corrected("lingoes"), cailliez = corrected("cailliez")
    ),
    permanova = list(statistic = test$F[1], r2 = test$R2[1], pvalue = test$`Pr(>F)`[1])
  )
}

report("vegan", list(
  bray = answers(vegan::vegdist(counts)),
  bray_relative = answers(vegan::vegdist(counts / rowSums(counts))),
  jaccard_binary = answers(vegan::vegdist(counts, "jaccard", binary = TRUE))
))
