# @package _global_
# nDCG@10 of a search. dataset.source is a BEIR folder.
defaults:
  - override /control: none
task: {kind: retrieval}
dataset: {pack: false, min_tokens: 1, newlines: keep}
sample: {pool: all, rows: auto}
views: [raw]
site: normed
