# @package _global_
# Every layer learns, from a taller band with random flips. quick.yaml explains the keys.
data:
  band: [64, 192]
  one_side: false
  balance: 0.0
  augment:
    flip: true
    rotate: 10
    shift: [0.05, 0.05]
    scale: [0.9, 1.1]
    interpolation: linear
model:
  pool: avg
  freeze: 0
  front_end_epochs: null
  classifier: random
loss:
  label_smoothing: 0.05
  ordinal: 0.0
optim:
  lr: 4.0e-4
  warmup_steps: 50
  classifier_rate: 1.0
stopping:
  macro:
    window: 8
