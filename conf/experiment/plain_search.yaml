# @package _global_
# What `search` means in a sweep folder of format 1 or 2.
defaults:
  - search
  - plain_fast
