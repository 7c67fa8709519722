# As harness.timed: the best time of an expression, then its value as numbers, in a file.
timed <- function(name, expression, numbers = as.numeric) {
  times <- c()
  while ((length(times) < 2 && sum(times) < 2) || (sum(times) < 0.3 && length(times) < 9)) {
    start <- Sys.time()
    value <- eval(substitute(expression), parent.frame())
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  }
  writeBin(c(min(times), as.numeric(numbers(value))), paste0(name, ".timed"))
  invisible(value)
}
nothing <- function(value) c()
