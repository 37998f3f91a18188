# Our recipe on the background alphabets alone, tested on Lake's within-alphabet runs
#   fewshot-jax train --config lake_omniglot
# Not run in full.
method: prototype
data: {source: omniglot, split: lake, train_on_validation: true}
episode: {ways: 20, shots: 1, queries: 1, groups: 1}
augment: {orientation: classes, degrees: 10, shift: 0.05, stretch: 0.12, elastic: 0.03}
model:
  encoder: residual
  width: 96
  depth: 1
  attention: false
  embedding: 128
  metric: cosine
  all_orientations: true
  strokes: true
  pixel_mean: 1.0
loss: {prototype: neighbours, scale: 16, margin: 0.1}
train:
  steps: 6000
  episode: {ways: 96, shots: 1, queries: 1, groups: 12}
  optimizer: muon
  learning_rate: 8e-3
  weight_decay: 0.05
  schedule: cosine
  clip_norm: null
