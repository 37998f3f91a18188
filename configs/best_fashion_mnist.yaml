# Our strongest embedding of Fashion-MNIST
#   fewshot-jax train --config best_fashion_mnist
# docs/results.md has its figures.
method: triplet
data: {source: fashion_mnist, split: images}
episode: {ways: 10, shots: 1, queries: 5}
augment: {mirror: true, shift: 0.04}
model: {encoder: residual, width: 96, depth: 1, attention: false, embedding: 64, pixel_mean: 0.0}
triplet: {mining: all, margin: null, alpha: 0.005}
train:
  steps: 8000
  episode: {ways: 10, shots: 1, queries: 11}
  optimizer: muon
  learning_rate: 5e-3
  weight_decay: 0.05
  schedule: cosine
  clip_norm: null
  validate_every: 2000
