# @package _global_
# The shipped model's second stage, for radiographs of any hospital. docs/model-card.md has all.
defaults:
  - override /recipe: plain
  - override /stopping: none

data:
  framing: locate
  balance: 0.25
  batch_size: 24
  augment:
    shift: [0.06, 0.08]
    scale: [0.86, 1.14]
    keep_ratio: false
    look: 0.5
    mixup: 0.4
model:
  mirror: true
loss:
  label_smoothing: 0.0
optim:
  weight_decay: 0.2
  schedule: cosine
stopping:
  monitor: qwk
trainer:
  max_epochs: 60
