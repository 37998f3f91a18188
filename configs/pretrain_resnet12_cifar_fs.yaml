# ResNet-12 on CIFAR-FS, trained on all 64 classes at once with a cosine classifier
#   fewshot-jax train --config pretrain_resnet12_cifar_fs
# Not run in full. docs/results.md shows that it learns.
method: pretrain
data: {source: cifar_fs}
episode: {ways: 5, shots: 1, queries: 15}
augment: {mirror: true, shift: 0.1, colour: 0.3}
model: {encoder: resnet12}
loss: {scale: 10}
train:
  steps: 30_000
  episode: {ways: 64, shots: 1, queries: 1}
  optimizer: muon
  learning_rate: 4e-3
  weight_decay: 0.05
  schedule: cosine
  clip_norm: null
  validate_every: 5000
eval: {episodes: 2000}
