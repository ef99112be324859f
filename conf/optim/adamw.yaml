name: adamw # any of timm's optimisers
lr: 4.0e-4
weight_decay: 0.05
warmup_steps: 50
schedule: constant # or cosine, over trainer.max_epochs
cooldown: 0.5 # epochs of falling learning rate before the stop, for each epoch until the plateau
averaging: 0.1 # share of the steps so far that the averaged weights span; 0 is off
