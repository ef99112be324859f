# The logged training loss is Eq. 7, with no correction for an epoch that ends early.
defaults:
  - gce

name: cross_entropy
label_smoothing: 0.0
ordinal: 0.0
