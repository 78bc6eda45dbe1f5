# Saves generated tables, with the clusters that R's dbscan package finds in them. From the project's root:
#   Rscript tests/r/make_density.R && python tests/r/make_density.py
suppressPackageStartupMessages(library(dbscan))
set.seed(1)
dir.create("tests/r/density", showWarnings = FALSE)

generate_blobs <- function(n, width, spreads) {
  classes <- sample(length(spreads), n, TRUE)
  matrix(runif(length(spreads) * width, -8, 8), ncol = width)[classes, ] + rnorm(n * width) * spreads[classes]
}
generate_ring <- function(n, radius) {
  angles <- runif(n, 0, 2 * pi)
  radius * cbind(cos(angles), sin(angles)) + rnorm(2 * n, sd = 0.15)
}
save_table <- function(name, x, eps) {
  x <- round(rbind(x, matrix(runif(20 * ncol(x), -10, 10), 20)), 6)
  colnames(x) <- paste0("x", seq_len(ncol(x)))
  w <- sample(c(0.5, 1, 2, 6), nrow(x), TRUE)
  tree <- hdbscan(x, 8)
  write.csv(data.frame(
    x, w, eps,
    r_dbscan = dbscan(x, eps, 5)$cluster,
    r_core = as.integer(is.corepoint(x, eps, 5)),
    r_weighted_dbscan = dbscan(x, eps, 5, weights = w, borderPoints = FALSE)$cluster,
    r_hdbscan = tree$cluster,
    r_core_distance = signif(tree$coredist, 10)
  ), file.path("tests/r/density", paste0(name, ".csv")), row.names = FALSE)
}
save_table("rings", rbind(generate_ring(60, 1.5), generate_ring(160, 5)), 0.9)
save_table("uneven", generate_blobs(240, 3, c(0.2, 0.5, 0.5, 1)), 0.7)
save_table("wide", generate_blobs(150, 9, c(0.6, 0.8, 1)), 2.3)
