# Trains for trainer.max_epochs. The other rules switch on parts of this file.
monitor: loss # on validation: loss, accuracy or qwk. It also picks the weights to keep.
static_patience: null

macro:
  enabled: false
  warmup: 1 # the epoch whose score starts the series
  window: 8 # earlier changes that Patience averages; null is Eq. 5 as written
  tolerance: 0.005 # an epoch stalls when Patience >= -tolerance
  confirm: 2 # stalls that make a plateau
  batch_growth: 1.5 # on a stall that does not yet confirm one
  max_batch_size: auto # 24, or 20 for whole images

micro:
  enabled: false
  watch: gce # or val: the loss on a fixed, stratified part of the validation split
  probe_size: 100 # images in that part
  interval: 10 # batches between looks
  min_share: 0.3 # of the epoch, before it may end
  evidence: 2.0 # standard errors by which Patience must pass zero
