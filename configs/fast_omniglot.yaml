# Our quick recipe for Omniglot; one model for any ways and shots
#   fewshot-jax train --config fast_omniglot
# docs/results.md has its figures.
method: prototype
data: {source: omniglot, split: shuffled, crop_to_ink: true}
episode: {ways: 20, shots: 1, queries: 5}
augment: {orientation: classes, degrees: 8, shift: 0.05, stretch: 0.1, elastic: 0.02}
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
  steps: 2500
  episode: {ways: 96, shots: 1, queries: 1, groups: 16}
  optimizer: muon
  learning_rate: 1e-2
  weight_decay: 0.05
  schedule: cosine
  clip_norm: null
  validate_every: 2500
eval: {episodes: 10_000}
