method: cosegment
seed: 0
transductive: false
data:
  source: /tmp/stored/groups
  split: shuffled
  size: 56
  channels: 3
  pad: false
  crop_to_ink: false
  validation_classes:
  test_classes:
  fold:
  train_on_validation: false
  images_per_class:
  stream:
episode:
  ways: 4
  shots: 1
  queries: 1
  groups: 4
augment:
  orientation: none
  mirror: false
  degrees: 0.0
  shift: 0.0
  stretch: 0.0
  elastic: 0.0
model:
  encoder: /tmp/stored/dinov2
  width: 8
  depth: 1
  pooling: antialiased
  blur_size: 3
  attention: true
  shots: sum
  hidden: 8
  embedding:
  metric: euclidean
  all_orientations: false
  pixel_mean: 0.5
  pixel_std: 0.5
  strokes: false
loss:
  compare: huber
  delta: 1.0
  prototype: softmax
  scale: 16.0
  margin: 0.0
triplet:
  weight: 0.1
  mining: random
  margin:
  alpha:
  beta: 0.5
  k: 0.25
  kl: true
  penalty: true
  reward: true
train:
  steps: 20
  episode:
  episodes_per_step: 1
  optimizer: adamw
  learning_rate: 0.02
  schedule: constant
  weight_decay: 0.05
  clip_norm: 1.0
  precision: float32
  path: auto
  log_every: 10
  validate_every: 1000
  validation_episodes: 200
  checkpoint_every: 1000
eval:
  episodes: 20
  split: test
  seed: 0
  one_class: false
