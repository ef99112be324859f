name: adamw # any of timm's optimisers
front_end_rate: 0.03 # the front end's share of lr
betas: [0.9, 0.95] # null for an optimiser that has none
clip_norm: 1.0
weight_decay: 0.05
schedule: constant # or cosine, over trainer.max_epochs
# Epochs of falling learning rate for each epoch until the plateau.
cooldown: auto # 1 under stopping.macro.window=relative, and otherwise 0.4
averaging: 0.1 # share of the steps so far that the averaged weights span; 0 is off
optimizer: null # a torch optimiser's _target_ and arguments, in place of name and betas
