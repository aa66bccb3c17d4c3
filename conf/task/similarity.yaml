# @package _global_
# Spearman's correlation of pairs' cosines with their scores. Needs task.pair and dataset.label.
defaults:
  - override /control: none
task: {kind: similarity}
dataset: {pack: false, min_tokens: 1, newlines: keep}
sample: {pool: all, rows: auto}
views: [raw]
site: normed
