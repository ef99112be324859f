# Your own nn.Module. It is called with num_classes and any further keys of `network`.
defaults:
  - densenet169

network:
  _target_: ???
front_end: false
