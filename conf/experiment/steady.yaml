# @package _global_
# The shipped model's third stage. It learns to give a knee the same answer, whatever has happened
# to the film. docs/model-card.md has the commands.
defaults:
  - best

data:
  batch_size: 16
  augment:
    look: 0.4
    handling: 1.0
model:
  blur: 0.9
  freeze: 2
  front_end_epochs: 0
loss:
  ordinal: 0.5
  consistency: 4.0
optim:
  lr: 1.5e-4
  weight_decay: 0.1
stopping:
  monitor: loss
  calibrated: true
trainer:
  max_epochs: 7
