# @package _global_
# Adapts the shipped model to a few hundred local labels.
defaults:
  - override /recipe: plain
  - override /stopping: none

model:
  weights: kneeoa
  mirror: true
  freeze: 2
  front_end_epochs: 1
optim:
  lr: 2.0e-4
  warmup_steps: 15
  schedule: cosine
trainer:
  max_epochs: 5
