# The Robust Compare Network on CIFAR-FS
#   fewshot-jax train --config rcn_cifar_fs
method: compare
data: {source: cifar_fs}
episode: {ways: 5, shots: 1, queries: 15}
augment: {mirror: true}
model: {pooling: antialiased, attention: true, shots: mean}
loss: {compare: huber}
train:
  steps: 3000
  episode: {ways: 8, shots: 2, queries: 10}
  optimizer: muon
  learning_rate: 1.2e-2
  weight_decay: 0.05
  schedule: cosine
  clip_norm: null
  validate_every: 1000
eval: {episodes: 2000}
