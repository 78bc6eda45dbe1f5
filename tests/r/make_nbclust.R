# Saves NbClust's indices for the table that make_answers.R writes. From the project's root:
#   Rscript tests/r/make_nbclust.R
# NbClust is on conda-forge (r-nbclust). It prints four decimals.
library(NbClust)
pdf(NULL)
x <- scale(read.csv("tests/r/smooth.csv")[, 1:5])
invisible(capture.output(result <- NbClust(x, min.nc = 2, max.nc = 7, method = "ward.D2")))
table <- rbind(result$All.index, best = result$Best.nc[1, ])
write.csv(data.frame(k = rownames(table), table), "tests/r/nbclust.csv", row.names = FALSE)
