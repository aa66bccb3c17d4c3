# @package _global_
# The recipe for a paper: a count of the model and the corpus, not of the sample.
sample:
  draw: random
  count: 6 # the fewest that give p-values
  pool: 16 # enough up to a width of 1,600; the run says if yours needs more
metrics:
  halves: true
