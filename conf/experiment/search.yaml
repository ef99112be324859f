# @package _global_
# An Optuna search that maximises validation QWK. Run it with -m; needs the optuna extra.
defaults:
  - fast
  - override /hydra/sweeper: optuna

test: false
report:
  pages: false

hydra:
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0
    params:
      optim.lr: tag(log, interval(1e-4, 2e-3))
      optim.weight_decay: tag(log, interval(1e-3, 0.2))
      loss.label_smoothing: interval(0.0, 0.15)
