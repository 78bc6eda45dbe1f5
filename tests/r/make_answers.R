# Saves R's reference results, so that the tests need no R. From the project's root:
#   Rscript tests/r/make_answers.R
# Needs cluster, vegan, fpc, mclust, MASS and jsonlite (Debian: r-cran-*).
suppressPackageStartupMessages({
  library(cluster); library(vegan); library(fpc); library(mclust); library(MASS); library(jsonlite)
})
set.seed(1)
save_table <- function(x, name) {
  write.csv(x, file.path("tests/r", paste0(name, ".csv")), row.names = FALSE, na = "")
}

# Generated tables. `smooth` has no tied distances, so its trees are unique.
g <- rep(1:3, c(28, 20, 12))
smooth <- round(matrix(rnorm(300), 60) + 1.6 * matrix(rnorm(15), 3)[g, ], 4)
colnames(smooth) <- paste0("x", 1:5)
smooth_missing <- smooth
smooth_missing[cbind(sample(60, 25), sample(5, 25, TRUE))] <- NA
counts <- matrix(rpois(180, 2.5) * rbinom(180, 1, 0.7), 30, dimnames = list(NULL, paste0("x", 1:6)))
counts[, 6] <- counts[, 6] + 9
counts_missing <- counts
counts_missing[cbind(sample(30, 12), sample(5, 12, TRUE))] <- NA
mixed <- data.frame(
  age = c(NA, round(runif(29, 18, 80))), income = round(rlnorm(30, 10)),
  region = factor(c(sample(c("north", "south", "west"), 29, TRUE), NA)),
  owner = sample(c(TRUE, FALSE), 30, TRUE), grade = sample(c(1, 2, 5, 10), 30, TRUE),
  brand = sample(c(11, 25, 31), 30, TRUE)
)
save_table(data.frame(smooth, g), "smooth"); save_table(data.frame(smooth_missing, g), "smooth_missing")
save_table(counts, "counts"); save_table(counts_missing, "counts_missing"); save_table(mixed, "mixed")

compute_correlation_distance <- function(x, method) as.dist(1 - cor(t(x), method = method, use = "pairwise.complete.obs"))
compute_distances <- function(x) {
  out <- sapply(c("euclidean", "manhattan", "maximum", "canberra", "binary"),
                function(m) dist(x, m), simplify = FALSE)
  lapply(c(out, list(
    sqeuclidean = dist(x)^2, minkowski = dist(x, "minkowski", p = 2.5),
    bray = vegdist(x, na.rm = TRUE), correlation = compute_correlation_distance(x, "pearson"),
    abscorrelation = 1 - abs(1 - compute_correlation_distance(x, "pearson")), spearman = compute_correlation_distance(x, "spearman"),
    kendall = compute_correlation_distance(x, "kendall"), gower = suppressWarnings(daisy(x, "gower"))
  )), as.vector)
}
factors <- transform(mixed, owner = factor(owner), grade = ordered(grade), brand = factor(brand))
whitened <- smooth %*% solve(chol(cov(smooth)))
mad_scaled <- scale(smooth_missing, apply(smooth_missing, 2, median, na.rm = TRUE), apply(smooth_missing, 2, mad, na.rm = TRUE))

summarize_tree <- function(h) list(height = sort(h$height), cut = as.vector(cutree(h, 4)))
take_height_roots <- function(h) { h$height <- sqrt(h$height); h }
build_trees <- function(d) {
  hclust_trees <- sapply(c("single", "complete", "average", "mcquitty", "ward.D", "ward.D2"),
                  function(m) hclust(d, m), simplify = FALSE)
  lapply(c(hclust_trees, list(
    centroid = take_height_roots(hclust(d^2, "centroid")), median = take_height_roots(hclust(d^2, "median")),
    flexible = as.hclust(agnes(d, method = "flexible", par.method = 0.625)),
    gaverage = as.hclust(agnes(d, method = "gaverage")), diana = as.hclust(diana(d))
  )), summarize_tree)
}
z <- scale(smooth)
d <- dist(z)
compute_silhouette <- function(d) { s <- silhouette(g, d); list(width = s[, 3], neighbor = s[, 2]) }
stats <- cluster.stats(d, g)
medoids <- pam(d, 3)
fuzzy <- fanny(d, 3, memb.exp = 1.5, tol = 1e-15, maxit = 5000)

answers <- list(
  version = R.version.string,
  dist = list(counts = compute_distances(counts), counts_missing = compute_distances(counts_missing)),
  transposed = list(counts = compute_distances(t(counts)), counts_missing = compute_distances(t(counts_missing))),
  gower = as.vector(daisy(factors, "gower")),
  mahalanobis = as.vector(dist(whitened)),
  scaled = list(
    zscore = as.vector(dist(scale(smooth_missing))), mad = as.vector(dist(mad_scaled)),
    range = as.vector(dist(decostand(smooth_missing, "range", na.rm = TRUE)))
  ),
  kmeans = sapply(2:6, function(k) kmeans(z, k, nstart = 200, iter.max = 100)$tot.withinss),
  pam = sapply(2:6, function(k) unname(pam(d, k)$objective["swap"])),
  trees = list(
    euclidean = build_trees(d), manhattan = build_trees(dist(z, "manhattan")), smooth_missing = build_trees(dist(scale(smooth_missing)))
  ),
  silhouette = list(
    euclidean = compute_silhouette(d), manhattan = compute_silhouette(dist(z, "manhattan")), sqeuclidean = compute_silhouette(d^2),
    correlation = compute_silhouette(compute_correlation_distance(smooth, "pearson")), smooth_missing = compute_silhouette(dist(scale(smooth_missing)))
  ),
  cophenetic = as.vector(cophenetic(hclust(d, "average"))),
  coefficient = list(average = agnes(d)$ac, diana = diana(d)$dc),
  fanny = list(membership = fuzzy$membership, objective = unname(fuzzy$objective["objective"])),
  cmdscale = list(euclidean = cmdscale(d, 3), manhattan = cmdscale(dist(z, "manhattan"), 3)),
  isomds = isoMDS(d, trace = FALSE, maxit = 500, tol = 1e-8)$stress / 100,
  validity = list(
    withinss = stats$within.cluster.ss, calinski_harabasz = stats$ch, dunn = stats$dunn,
    silhouette = stats$avg.silwidth, ptbiserial = stats$pearsongamma,
    cindex = cluster.stats(d, g, G3 = TRUE)$g3
  ),
  summary = list(
    diameter = stats$diameter, separation = stats$separation,
    silhouette = unname(stats$clus.avg.silwidths)
  ),
  clusinfo = list(cluster = unname(medoids$clustering), table = medoids$clusinfo),
  ari = adjustedRandIndex(g, medoids$clustering)
)
writeLines(toJSON(answers, digits = I(12), auto_unbox = TRUE), "tests/r/answers.json")
