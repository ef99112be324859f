lr_monitor:
  _target_: pytorch_lightning.callbacks.LearningRateMonitor
