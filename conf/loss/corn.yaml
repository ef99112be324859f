# @package _global_
# An ordinal loss: the network answers "above this class, given at least this class?" for each.
defaults:
  - gce@loss

loss:
  label_smoothing: 0.0
  ordinal: 0.0
  criterion:
    _target_: kneeoa.Corn
model:
  head: corn
