# @package _global_
# The paper's baseline: its protocol with a plain DenseNet169, cross-entropy and static patience.
defaults:
  - paper
  - override /loss: cross_entropy
  - override /stopping: static

model:
  front_end: false
