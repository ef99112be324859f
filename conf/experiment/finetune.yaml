# @package _global_
# Adapts the shipped model to a few hundred local labels.
defaults:
  - override /recipe: plain
  - override /stopping: none

data: # It sees knees as the model in model.weights does.
  band: auto
  one_side: auto
  augment:
    flip: auto
model:
  weights: kneeoa
  pool: auto
  mirror: auto
  freeze: 2
  front_end_epochs: 1
optim:
  lr: 2.0e-4
  warmup_steps: 15
  schedule: cosine
trainer:
  max_epochs: 5
