# @package _global_
# Teaches the model in model.weights to give a knee the same answer, whatever has happened to the
# film. docs/training.md says what that costs.
defaults:
  - best

data:
  batch_size: 16
  augment:
    look: 0.1 # Consistency under a look that hides detail costs accuracy.
    handling: 1.0
model:
  weights: kneeoa
  blur: 0.7
  freeze: 2
  front_end_epochs: 0
loss:
  ordinal: 0.5
  consistency: 3.0
optim:
  lr: 1.5e-4
  weight_decay: 0.1
stopping:
  monitor: loss
trainer:
  max_epochs: 5
