# @package _global_
# A short run of the plain recipe, and what `fast` means in a sweep folder of format 1 or 2.
defaults:
  - override /recipe: plain

data:
  band: [80, 176]
  epoch_passes: 0.25
  augment:
    rotate: 0
    shift: [0.0, 0.0]
    scale: [1.0, 1.0]
    gamma: 0.0
model:
  freeze: 2
  front_end_epochs: 1 # Until then, gradients must cross the frozen block to reach it.
optim:
  lr: 8.0e-4
  warmup_steps: 30
  cooldown: 1.0
stopping:
  macro:
    window: null
    tolerance: 0.12
    confirm: 1
