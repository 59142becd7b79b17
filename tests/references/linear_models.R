source("common.R")
annotated <- list(bladder = c("batch", "cancer"), mixology = c("batch", "cell_line"))

pca <- function(name, scale) {
  x <- values(name)
  fit <- prcomp(x, scale. = scale)
  half <- prcomp(x[c(TRUE, FALSE), ], scale. = scale)
  list(
    sdev = fit$sdev[1:20], total_variance = sum(fit$sdev^2),
    scores = some_rows(fit$x[, 1:5]), loadings = some_rows(fit$rotation[, 1:5]),
    projected = some_rows(predict(half, x[c(FALSE, TRUE), ])[, 1:5])
  )
}

association <- function(name) {
  columns <- obs(name)[annotated[[name]]]
  scores <- prcomp(values(name))$x[, 1:10]
  each_pc <- function(f) unname(apply(scores, 2, f))
  sapply(names(columns), simplify = FALSE, function(key) {
    own <- columns[[key]]
    other <- columns[[setdiff(names(columns), key)]]
    list(
      r2 = each_pc(function(y) summary(lm(y ~ own))$r.squared),
      adj_r2 = each_pc(function(y) summary(lm(y ~ own))$adj.r.squared),
      pvalue = each_pc(function(y) anova(lm(y ~ own))[1, "Pr(>F)"]),
      partial_r2 = each_pc(function(y) 1 - deviance(lm(y ~ other + own)) / deviance(lm(y ~ other)))
    )
  })
}

corrections <- function() {
  x <- t(values("bladder"))
  samples <- obs("bladder")
  design <- model.matrix(~cancer, samples)
  corner <- function(corrected) some_rows(t(some_rows(corrected)))
  lapply(FUN = corner, list(
    limma = limma::removeBatchEffect(x, samples$batch),
    limma_keep = limma::removeBatchEffect(x, samples$batch, design = design),
    combat = sva::ComBat(x, samples$batch),
    combat_keep = sva::ComBat(x, samples$batch, mod = design)
  ))
}

lda <- function(name, key) {
  scores <- prcomp(values(name))$x[, 1:10]
  fit <- MASS::lda(scores, obs(name)[[key]])
  list(svd = fit$svd, scores = some_rows(predict(fit)$x[, 1:2]))
}

report(c("limma", "sva", "MASS"), list(
  pca = sapply(c("bladder", "pbmc", "mixology"), simplify = FALSE, function(name) {
    list(unscaled = pca(name, FALSE), scaled = pca(name, TRUE))
  }),
  association = sapply(names(annotated), association, simplify = FALSE),
  correction = corrections(),
  lda = list(bladder = lda("bladder", "cancer"), pbmc = lda("pbmc", "lineage"))
))
