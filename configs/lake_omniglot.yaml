# Our recipe on the background alphabets alone, tested on Lake's within-alphabet runs
#   fewshot-jax train --config lake_omniglot
# docs/results.md has its figures.
method: prototype
data: {source: omniglot, split: lake, size: 36, crop_to_ink: true, train_on_validation: true}
episode: {ways: 20, shots: 1, queries: 1, groups: 1}
augment: {orientation: classes, degrees: 12, shift: 0.05, stretch: 0.15, elastic: 0.035}
model:
  encoder: residual
  width: 96
  depth: 2
  attention: false
  embedding: 256
  metric: cosine
  all_orientations: true
  strokes: true
  pixel_mean: 1.0
loss: {prototype: neighbours, scale: 16, margin: 0.1}
train:
  steps: 8000
  episode: {ways: 96, shots: 1, queries: 1, groups: 8}
  optimizer: muon
  learning_rate: 8e-3
  weight_decay: 0.05
  schedule: cosine
  clip_norm: null
