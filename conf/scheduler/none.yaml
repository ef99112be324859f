# Add a torch scheduler's _target_ and arguments. optim's warm-up and cool-down multiply its rate.
interval: auto # epoch or step; auto is step for OneCycleLR and CyclicLR
monitor: val_loss # what ReduceLROnPlateau watches; or val_accuracy or val_qwk, with mode: max
