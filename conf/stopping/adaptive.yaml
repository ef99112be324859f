defaults:
  - none

macro:
  enabled: true
micro:
  enabled: true
