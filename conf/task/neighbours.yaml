# @package _global_
# The share of each text's nearest neighbours that stay. Needs no labels.
defaults:
  - override /control: none
task: {kind: neighbours}
dataset: {pack: false, min_tokens: 1, newlines: keep}
sample: {pool: all, rows: auto}
views: [raw]
site: normed
