# @package _global_
# The article's second demo: one window of a web page's source.
defaults:
  - override /model: gpt2-xl
  - override /dataset: pigeons

dataset:
  newlines: keep
sample:
  count: 1
  offset: 10000
views: [raw]
