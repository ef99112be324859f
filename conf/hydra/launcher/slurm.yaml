# One SLURM job for each of the sweep's. Needs the submitit extra.
defaults:
  - submitit_slurm

timeout_min: 240
gpus_per_node: 1
cpus_per_task: 8
mem_gb: 16
