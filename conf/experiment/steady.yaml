# @package _global_
# Teaches the model in model.weights to give a knee its own answer for the clean film, whatever has
# happened to that film. docs/training.md says what that costs.
defaults:
  - best

data: # It sees knees as that model does.
  band: auto
  one_side: auto
  batch_size: 16
  augment:
    flip: auto
    look: 0.2 # Consistency under a look that hides detail costs accuracy.
    handling: 1.0
model:
  pool: auto
  mirror: auto
  blur: 0.9
  freeze: 2
  front_end_epochs: 0
loss:
  teachers: ["${model.weights}"]
  teacher_share: 0.8
  consistency: 4.0
optim:
  lr: 1.5e-4
  weight_decay: 0.1
stopping:
  monitor: loss
  calibrated: true
trainer:
  max_epochs: 5
