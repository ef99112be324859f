# Phantoms even when KNEEOA_DATA is set.
defaults:
  - default

source: null
