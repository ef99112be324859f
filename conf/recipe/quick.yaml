# @package _global_
# The settings in which the recipes differ. The groups that follow in config.yaml overrule them.
data:
  band: auto # rows of a 224 x 224 crop; auto is [80, 176], or those of the model in model.weights
  one_side: auto # turn every knee to the same side; auto does, unless it is whole or mirrored
  balance: 0.3 # without per_grade: 0 draws the grades as they come, 1 equally often
  augment:
    flip: auto # only where knees are not turned
    rotate: 8 # degrees, either way
    shift: [0.035, 0.035] # share of the width and of the height, either way
    scale: [0.92, 1.08]
    interpolation: cubic # linear blurs the training images, but not those that are graded
model:
  # Where auto, these three have their first value for a pretrained DenseNet or ResNet.
  pool: auto # avgmax: the classifier sees each channel's mean and maximum; or avg
  freeze: auto # early stages to freeze: 2 is the stem and the first block; or 0, 1, 3, ...
  front_end_epochs: auto # epochs before the front end is frozen: 1, or null for never
  classifier: shares # a new one starts by answering with the classes' shares; or random
loss:
  label_smoothing: 0.0
  ordinal: 0.5 # weight of a binary cross-entropy on the cumulative probabilities
optim:
  lr: 7.0e-4
  warmup_steps: 30
  classifier_rate: auto # its share of lr; auto slows a new one that reads large features
stopping:
  macro:
    # relative sets the latest change against the mean one. A number is how many earlier changes
    # Patience averages, and null is Eq. 5 as written.
    window: relative
