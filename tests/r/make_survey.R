# Saves a generated survey, and the design-based estimates and tests of R's survey on it. From the project's root:
#   Rscript tests/r/make_survey.R
suppressPackageStartupMessages({library(survey); library(jsonlite)})
set.seed(1)
n <- 1200
cluster <- sample(3, n, TRUE, c(4, 3, 3))
rows <- data.frame(
  wave = rep(1:2, each = n / 2),
  cluster,
  w = round(rlnorm(n, 0, 0.4), 2),
  age = round(rnorm(n, 40 + 2 * cluster, 6 + 2 * cluster)),
  rating = pmin(pmax(round(rnorm(n, 2.8 + 0.2 * (cluster == 2), 1.2)), 1), 5),
  owner = runif(n) < 0.35 + 0.08 * cluster,
  region = sample(c("east", "north", "south"), n, TRUE)
)
for (name in c("age", "rating", "region")) rows[sample(n, n / 20), name] <- NA
write.csv(rows, "tests/r/survey.csv", row.names = FALSE, na = "", quote = FALSE)

# In the order of the profile's rows.
outcomes <- with(rows, list(
  age = age, rating = rating, owner = owner, east = region == "east", north = region == "north",
  south = region == "south"
))
describe_wave <- function(wave, weights) {
  describe_outcome <- function(name) {
    data <- data.frame(y = as.numeric(outcomes[[name]]), cluster, weights)[rows$wave == wave, ]
    design <- svydesign(ids = ~1, weights = ~weights, data = data)
    means <- svyby(~y, ~cluster, design, svymean, na.rm = TRUE)
    observed <- data[!is.na(data$y), ]
    test_pair <- function(pair) {
      test <- svyttest(y ~ cluster, update(subset(design, cluster %in% pair), cluster = factor(cluster)))
      data.frame(wave, name, a = pair[1], b = pair[2], difference = test$estimate, p_value = test$p.value)
    }
    list(
      clusters = data.frame(
        wave, cluster = 1:3, name, mean = coef(means), se = SE(means),
        overall = coef(svymean(~y, design, na.rm = TRUE))[[1]],
        effective_n = as.vector(tapply(observed$weights, observed$cluster, \(w) sum(w)^2 / sum(w^2))),
        p_value = sapply(1:3, \(j) svyttest(y ~ inside, update(design, inside = cluster == j))$p.value)
      ),
      pairs = do.call(rbind, combn(3, 2, test_pair, simplify = FALSE))
    )
  }
  parts <- lapply(names(outcomes), describe_outcome)
  lapply(c(clusters = "clusters", pairs = "pairs"), function(part) {
    table <- do.call(rbind, lapply(parts, `[[`, part))
    cbind(table, q_value = p.adjust(table$p_value, "BH"))
  })
}
describe_waves <- function(weights) {
  result <- Map(rbind, describe_wave(1, weights), describe_wave(2, weights))
  result$clusters <- result$clusters[order(result$clusters$wave, result$clusters$cluster), ]
  lapply(result, `rownames<-`, NULL)
}
results <- list(weighted = describe_waves(rows$w), unweighted = describe_waves(rep(1, n)))
write_json(results, "tests/r/survey.json", dataframe = "columns", digits = I(10), pretty = TRUE)
