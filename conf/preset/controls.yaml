# @package _global_
# The ladder of controls, from the mildest to the harshest.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: gpt2 # first, so that a sweep over models loads each once
      control: block64,block16,block4,reversed,shuffled,random_tokens,untrained
