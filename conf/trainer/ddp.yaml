defaults:
  - default

devices: auto # every GPU of this node, or two processes on CPU
