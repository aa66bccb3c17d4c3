# @package _global_
# How the count converges as windows are pooled, on a book.
defaults:
  - override /dataset: alice

sample:
  count: 2 # what the book fills at the largest pool
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: gpt2 # first, so that a sweep over models loads each once
      sample.pool: 1,2,4,8,16
