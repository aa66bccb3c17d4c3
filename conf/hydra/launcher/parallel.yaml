# Several jobs at once on this machine. Needs the joblib extra.
defaults:
  - joblib

n_jobs: 2 # each worker holds a model; with GPUs, use one for each
batch_size: 1
