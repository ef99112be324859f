# Needs the tensorboard extra.
names: [csv, tensorboard]
