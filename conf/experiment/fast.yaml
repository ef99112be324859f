# @package _global_
# A good model in the least time: no augmentation, short epochs and an impatient stop.
data:
  epoch_passes: 0.2
  augment:
    rotate: 0
    shift: [0.0, 0.0]
    scale: [1.0, 1.0]
    gamma: 0.0
optim:
  lr: 8.0e-4
stopping:
  macro:
    warmup: 1
    tolerance: 1.5 # Only a gain that still grows quickly puts off the cool-down.
    confirm: 1
