defaults:
  - _self_
  - recipe: quick
  - task: 5class
  - data: default
  - model: densenet169
  - loss: gce
  - stopping: adaptive
  - optim: adamw
  - scheduler: none
  - callbacks: none
  - trainer: default
  - logger: csv
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
test: true # false leaves the test split unread
resume: null # a run's or a sweep's folder

report:
  pages: true # report.html, cases.html and figures/
  subgroups: [] # columns of the label table to report by
  second_reader: null # the column of a second reader's grades

hydra:
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}_${task.name}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
    subdir: ${hydra.job.num}
  output_subdir: null
  callbacks:
    recorder:
      _target_: kneeoa.runs.sweep.SweepRecorder
  job:
    name: kneeoa
  help:
    header: kneeoa train [-m] [KEY=VALUE ...]
