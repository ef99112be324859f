# @package _global_
# A first look: a few phantoms, a small backbone and four epochs.
data:
  phantoms: 600
  min_steps: 20
model:
  backbone: resnet10t
optim:
  warmup_steps: 10
trainer:
  max_epochs: 4
