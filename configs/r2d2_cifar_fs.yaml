# R2D2, trained through ridge regression, with four convolutions, on CIFAR-FS
#   fewshot-jax train --config r2d2_cifar_fs
method: r2d2
data: {source: cifar_fs}
episode: {ways: 5, shots: 1, queries: 15}
augment: {mirror: true}
model: {pooling: plain, attention: false}
train:
  steps: 3000
  episode: {ways: 16, shots: 2, queries: 4}
  optimizer: muon
  learning_rate: 6e-3
  weight_decay: 0.05
  schedule: cosine
  clip_norm: null
  validate_every: 1000
eval: {episodes: 2000}
