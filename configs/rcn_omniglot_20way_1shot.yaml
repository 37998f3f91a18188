# The Robust Compare Network with the paper's settings, 20-way 1-shot
#   fewshot-jax train --config rcn_omniglot_20way_1shot
# Not run in full. docs/results.md has it at 2,000 steps.
method: compare
data: {source: omniglot, split: shuffled}
episode: {ways: 20, shots: 1, queries: 10}
augment: {orientation: episode}
model: {pooling: antialiased, attention: true, pixel_mean: 0.92206, pixel_std: 0.08426}
loss: {compare: huber, delta: 1.0}
train: {steps: 100_000, optimizer: adamax, learning_rate: 1e-3, clip_norm: 0.5}
