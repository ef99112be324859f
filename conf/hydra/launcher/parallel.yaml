# Jobs side by side on this machine. Needs the joblib extra.
defaults:
  - joblib

n_jobs: 2
