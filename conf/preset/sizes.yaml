# @package _global_
# GPT-2 sizes by texts. The model comes first, so that each loads once.
sample:
  count: 4 # what every bundled text fills
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: gpt2,gpt2-medium,gpt2-large,gpt2-xl
      dataset: prose,html,code
