# @package _global_
# How the count converges as windows are pooled, on a book.
defaults:
  - override /dataset: alice

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: gpt2 # first, so that a sweep over models loads each once
      sample.pool: 1,2,4,8,16
