# @package _global_
# The paper's protocol. docs/method.md says what fills its gaps.
defaults:
  - override /recipe: plain
  - override /optim: adamax

data:
  framing: whole
  per_grade: 500
  fixed_subset: true
  epoch_passes: 1.0
  batch_size: 20
  augment: # Table 2
    rotate: 25
    shift: [0.22, 0.23]
    scale: [0.8, 1.3333]
    keep_ratio: false
    gamma: 0.0
model:
  dropout: 0.2
loss:
  label_smoothing: 0.0
stopping:
  macro:
    window: null
    confirm: 3
    batch_growth: 1.0
