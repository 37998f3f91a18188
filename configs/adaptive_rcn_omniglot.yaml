# Both papers together: the adaptive triplet loss added on the compare network's features
#   fewshot-jax train --config adaptive_rcn_omniglot
# Not run in full. docs/results.md has 3,000 steps of it on 5-way episodes.
method: compare
data: {source: omniglot, split: shuffled}
episode: {ways: 20, shots: 1, queries: 10}
augment: {orientation: episode}
model: {pooling: antialiased, attention: true, pixel_mean: 0.92206, pixel_std: 0.08426}
loss: {compare: huber, delta: 1.0}
triplet: {weight: 0.01, mining: random, margin: null}
train: {steps: 100_000, optimizer: adamax, learning_rate: 1e-3, clip_norm: 0.5}
