# Our best recipe for Omniglot: the ready model omniglot
#   fewshot-jax train --config best_omniglot
# 98.76% on 20-way 1-shot, in 20 minutes on one core of an AMD EPYC.
method: prototype
data: {source: omniglot, split: shuffled, train_on_validation: true}
episode: {ways: 20, shots: 1, queries: 5}
augment: {orientation: classes, degrees: 12, shift: 0.06, stretch: 0.15, elastic: 0.035}
model:
  encoder: residual
  width: 128
  depth: 1
  attention: false
  embedding: 128
  metric: cosine
  all_orientations: true
  strokes: true
  pixel_mean: 1.0
loss: {prototype: neighbours, scale: 16, margin: 0.1}
train:
  steps: 11_000
  episode: {ways: 96, shots: 1, queries: 1}
  optimizer: muon
  learning_rate: 6e-3
  weight_decay: 0.05
  schedule: cosine
  clip_norm: null
eval: {episodes: 10_000}
