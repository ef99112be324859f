# @package _global_
# A good model in the least time.
data:
  band: [80, 176]
  epoch_passes: 0.25
  augment:
    rotate: 5
    shift: [0.025, 0.025]
    scale: [0.95, 1.05]
    gamma: 0.0
model:
  freeze: 2
stopping:
  macro:
    tolerance: 0.04
    confirm: 1
