defaults:
  - none

macro:
  enabled: true
