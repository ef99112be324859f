defaults:
  - none

micro:
  enabled: true
