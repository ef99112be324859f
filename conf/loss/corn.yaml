# @package _global_
# An ordinal loss: the network answers "above this class, given at least this class?" for each.
loss:
  name: gce
  gradient: mean
  label_smoothing: 0.0
  criterion:
    _target_: kneeoa.Corn
model:
  head: corn
