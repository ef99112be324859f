# The logged training loss is Eq. 7, with no correction for an epoch that ends early.
name: cross_entropy
gradient: mean
label_smoothing: 0.0
criterion: null # your own loss; see custom.yaml
