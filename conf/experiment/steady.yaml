# @package _global_
# Teaches the model in model.weights to give a knee the same answer, whatever has happened to the
# film. docs/training.md says what that costs.
defaults:
  - best

data: # It sees knees as that model does.
  band: auto
  one_side: auto
  balance: 0.4 # A steadier model gives KL1 less often, which this partly offsets.
  batch_size: 16
  augment:
    flip: auto
    look: 0.1 # Consistency under a look that hides detail costs accuracy.
    handling: 1.0
model:
  pool: auto
  mirror: auto
  blur: 0.9
  freeze: 2
  front_end_epochs: 0
loss:
  ordinal: 0.5
  consistency: 4.0
optim:
  lr: 1.0e-4
  warmup_steps: 20
  averaging: 0.3
  weight_decay: 0.1
stopping:
  monitor: loss
  calibrated: true
trainer:
  max_epochs: 4
