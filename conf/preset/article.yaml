# @package _global_
# The article's recipe: one window of Alice, with the file's CRLF, every token counted.
defaults:
  - override /model: gpt2-xl
  - override /dataset: alice

dataset:
  newlines: keep
sample:
  count: 1
views: [raw]
