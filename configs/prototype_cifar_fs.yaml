# A prototypical network with four convolutions, on CIFAR-FS
#   fewshot-jax train --config prototype_cifar_fs
# Not run in full.
method: prototype
data: {source: cifar_fs}
episode: {ways: 5, shots: 1, queries: 15}
augment: {mirror: true, shift: 0.1, colour: 0.3}
model: {pooling: plain, attention: false, embedding: 256}
train:
  steps: 10_000
  episode: {ways: 16, shots: 2, queries: 4}
  optimizer: muon
  learning_rate: 6e-3
  weight_decay: 0.05
  schedule: cosine
  clip_norm: null
  validate_every: 2000
eval: {episodes: 2000}
