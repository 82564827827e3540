# Times pcalg's fastest skeleton. Arguments: folder, samples, variables, alpha, threads.
suppressMessages(library(pcalg))
given <- commandArgs(trailingOnly = TRUE)
n <- as.integer(given[2])
p <- as.integer(given[3])
data <- matrix(readBin(file.path(given[1], "data"), "double", n * p), n, p)
seconds <- system.time(
  found <- skeleton(list(C = cor(data), n = n), gaussCItest, as.numeric(given[4]), p = p,
                    method = "stable.fast", numCores = as.integer(given[5]))
)[["elapsed"]]
writeBin(as.raw(as(found@graph, "matrix") != 0), file.path(given[1], "graph"))
cat(seconds)
