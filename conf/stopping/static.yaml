# Lightning's EarlyStopping.
defaults:
  - none

static_patience: 3
