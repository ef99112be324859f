# A folder or a label table, or a list of them. With neither this nor `kaggle`, phantoms.
source: ${oc.env:KNEEOA_DATA,null}
kaggle: null
phantoms: 2000 # how many to draw
external: {} # further test sets by name, such as {north: PATH}

# Reading (docs/data.md)
images: null
sheet: null
path_column: null
grade_column: null
patient_column: null
side_column: null
visit_column: null
split_column: null
view_column: null
accession_column: null
date_column: null
date_format: null
right_side: null
right_knee_on: null
labels: null
patient_pattern: null
exclude: []
where: [] # conditions on table columns, such as site!=North
test_where: [] # the rows that meet these are the test split
ignore_tags: [] # DICOM tags not to believe: view, side, patient
other_patients: false # when fine-tuning: ids that the parent model also has match by chance

# Splitting
splits: given # given, new, or a run whose split to keep
split_seed: 0
val_share: 0.15
test_share: 0.2
likeness: 0.96 # above this cosine, two images are near-duplicates; 1 is off
folds: null
fold: 0

# Pixels
size: auto # 224, or 64 for phantoms
# locate frames each knee, then crops to data.band; joint only crops; whole does neither.
# auto is joint for kneeKL224 and phantoms, locate if a sample shows knees, and else whole.
framing: auto
fix_negatives: true

# Sampling
per_grade: null # trim or fill each grade to this many images
fixed_subset: false # keep the same trimmed subset on every pass
epoch_passes: 0.5 # passes over the training images that an epoch plans
min_steps: 30 # the fewest batches that an epoch plans
batch_size: 16
workers: auto # none on CPU, up to 8 beside a GPU

augment:
  keep_ratio: true
  gamma: 0.2
  look: 0.0 # share of the draws that get another sharpness, contrast and noise
  handling: 0.0 # share of the draws that get some of a tilt, letters, a border and JPEG
  mixup: 0.0 # the alpha of mixup between knees of like grade; 0 is off
  copies_only: false # augment only the copies that fill a grade
transforms: [] # albumentations transforms that follow, each with a _target_
