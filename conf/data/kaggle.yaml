defaults:
  - default

source: null
kaggle: shashwatwork/knee-osteoarthritis-dataset-with-severity
