name: adamax
lr: 1.0e-3
weight_decay: 0.0
warmup_steps: 0
schedule: constant
cooldown: 0.0
averaging: 0.0
