# Your own nn.Module, whose forward(logits, targets) returns the batch mean.
defaults:
  - gce

label_smoothing: 0.0
ordinal: 0.0
criterion:
  _target_: ???
