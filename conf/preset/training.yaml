# @package _global_
# Pythia through training.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: pythia-70m
      model.revision: step0,step64,step512,step1000,step4000,step16000,step64000,step143000
