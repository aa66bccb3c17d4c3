# @package _global_
# Accuracy of a linear classifier. Needs dataset.label.
defaults:
  - override /control: none
task: {kind: classify}
dataset: {pack: false, min_tokens: 1, newlines: keep}
sample: {pool: all, rows: auto}
views: [raw]
site: normed
