# Trains for trainer.max_epochs. The other rules switch on parts of this file.
# An auto here has its first value under the macro rule's window=relative, and else its second.
monitor: loss # on validation: loss, accuracy or qwk. It also picks the weights to keep.
calibrated: auto # true or false; whether the loss that picks them has its temperature fitted
static_patience: null

macro:
  enabled: false
  warmup: auto # 2 or 1; the epoch whose score starts the series
  tolerance: auto # 0.3 or 0.005; an epoch stalls when Patience >= -tolerance
  confirm: 2 # stalls that make a plateau
  batch_growth: auto # 1 or 1.5; on a stall that does not yet confirm one
  max_batch_size: auto # 24, or 20 for whole images

micro:
  enabled: false
  watch: gce # or val: the loss on a fixed, stratified part of the validation split
  probe_size: 100 # images in that part
  interval: 10 # batches between looks
  min_share: 0.3 # of the epoch, before it may end
  evidence: 2.0 # standard errors by which Patience must pass zero
