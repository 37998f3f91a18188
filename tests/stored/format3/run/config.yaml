method: compare
head:
seed: 0
transductive: false
data:
  source: glyphs
  split: shuffled
  size: 16
  channels: 1
  pad: false
  crop_to_ink: true
  validation_classes:
  test_classes:
  fold:
  train_on_validation: false
  images_per_class:
  stream:
  version: 3
episode:
  ways: 3
  shots: 1
  queries: 2
  groups:
augment:
  orientation: none
  mirror: false
  degrees: 0.0
  shift: 0.0
  stretch: 0.0
  elastic: 0.0
  colour: 0.0
model:
  encoder: conv4
  frozen:
  tuned_blocks: 0
  precision: float32
  width: 4
  depth: 2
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
  compare: softmax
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
  optimizer: adamax
  learning_rate: 0.02
  schedule: constant
  weight_decay: 0.0
  clip_norm: 0.5
  precision: float32
  path: auto
  log_every: 10
  validate_every: 30
  validation_episodes: 20
  checkpoint_every: 20
eval:
  episodes: 20
  split: test
  seed: 0
  one_class: false
  queries:
  imbalance:
  fewest_ways:
  fewest_shots:
