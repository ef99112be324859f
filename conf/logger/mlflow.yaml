# Needs the mlflow extra. It logs to MLFLOW_TRACKING_URI, or else to the run's logs/mlflow.db.
names: [csv, mlflow]
mlflow: # arguments of Lightning's MLFlowLogger
  experiment_name: kneeoa
