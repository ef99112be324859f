# Needs the wandb extra.
names: [csv, wandb]
wandb: # arguments of Lightning's WandbLogger
  project: kneeoa
  offline: false
