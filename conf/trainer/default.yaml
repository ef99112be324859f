accelerator: auto # cuda, mps or cpu
devices: 1
precision: auto # bf16-mixed, 16-mixed or 32-true
max_epochs: 60 # a cap; the cool-down starts early enough to end by it
max_time: null # DD:HH:MM:SS, within which the run is cooled down, scored and reported
compile: false
# Any other key is an argument of Lightning's Trainer.
