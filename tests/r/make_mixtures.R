# Saves generated tables and the best log-likelihoods that poLCA and mclust reach on them. From the project's root:
#   Rscript tests/r/make_mixtures.R
suppressPackageStartupMessages({library(poLCA); library(mclust)})
set.seed(1)
dir.create("tests/r/mixtures", showWarnings = FALSE)
results <- NULL
save_table <- function(x, name) {
  write.csv(x, file.path("tests/r/mixtures", paste0(name, ".csv")), row.names = FALSE, na = "")
}
record_result <- function(name, method, k, covariance, loglik, parameters) {
  results <<- rbind(results, data.frame(name, method, k, covariance, loglik = round(loglik, 4), parameters))
}

# Latent classes: the best of 30 starts. A lower `concentration` separates the classes more.
fit_classes <- function(name, n, level_counts, true_k, k, concentration, missing_fraction = 0) {
  classes <- sample(true_k, n, TRUE, seq_len(true_k) + 1)
  x <- sapply(level_counts, function(count) {
    probabilities <- matrix(rgamma(true_k * count, concentration), true_k) + 0.02
    as.integer(factor(sapply(classes, function(class) sample(count, 1, prob = probabilities[class, ]))))
  })
  missing_mask <- matrix(runif(length(x)) < missing_fraction, n)
  missing_mask[rowMeans(missing_mask) >= 0.5, ] <- FALSE
  x[missing_mask] <- NA
  x <- setNames(as.data.frame(x), paste0("x", seq_along(level_counts)))
  save_table(x, name)
  formula <- as.formula(paste0("cbind(", paste(names(x), collapse = ","), ") ~ 1"))
  fit <- poLCA(formula, x, k, maxiter = 5000, nrep = 30, na.rm = FALSE, verbose = FALSE, calc.se = FALSE)
  record_result(name, "latent_class", k, NA, fit$llik, fit$npar)
}
fit_classes("binary", 300, rep(2, 8), 3, 3, 0.6)
fit_classes("binary_overfitted", 200, rep(2, 7), 2, 4, 0.6)
fit_classes("five_point", 300, rep(5, 8), 4, 4, 0.8)
fit_classes("unequal_levels", 300, c(2, 3, 7, 4, 2, 6), 3, 3, 0.6)
fit_classes("incomplete", 300, rep(3, 9), 3, 3, 0.8, 0.15)
fit_classes("overlapping", 400, rep(3, 7), 3, 3, 3)

# Gaussians: the best of mclust's hierarchical start and 30 k-means starts.
fit_gaussians <- function(name, x, k, covariances) {
  x <- setNames(as.data.frame(round(x, 4)), paste0("x", seq_len(ncol(x))))
  save_table(x, name)
  control <- emControl(tol = c(1e-10, 1e-10))
  for (covariance in covariances) {
    model <- c(full = "VVV", tied = "EEE", diag = "VVI", spherical = "VII")[[covariance]]
    fit <- Mclust(x, k, model, control = control, verbose = FALSE)
    restarts <- replicate(30, me(x, model, unmap(kmeans(x, k, 100)$cluster), control = control)$loglik)
    record_result(name, "gmm", k, covariance, max(fit$loglik, restarts, na.rm = TRUE), nMclustParams(model, ncol(x), k))
  }
}
generate_gaussians <- function(sizes, width, spread, distortion) {
  do.call(rbind, lapply(sizes, function(size) {
    mixing <- diag(width) + distortion * matrix(rnorm(width^2), width)
    sweep(matrix(rnorm(size * width), size) %*% mixing, 2, rnorm(width, 0, spread), "+")
  }))
}
fit_gaussians("correlated", generate_gaussians(c(120, 80, 50), 4, 2, 0.5), 3, c("full", "tied"))
fit_gaussians("close", generate_gaussians(c(150, 100, 80), 3, 1, 0.2), 3, c("diag", "spherical"))
fit_gaussians("eight", generate_gaussians(seq(20, 55, 5), 2, 9, 0.2), 8, c("tied", "spherical"))
fit_gaussians("wide", generate_gaussians(c(120, 100), 7, 0.7, 0.3), 2, "full")
fit_gaussians("nested", rbind(matrix(rnorm(450), 150), matrix(rnorm(300, 0, 4), 100)), 2, "diag")
penguins <- na.omit(read.csv("duckclust/data/penguins.csv")[, 3:6])
fit_gaussians("penguins", as.matrix(penguins), 3, c("full", "diag"))

write.csv(results, "tests/r/mixtures.csv", row.names = FALSE, na = "")
