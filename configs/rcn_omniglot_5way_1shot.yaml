# The Robust Compare Network with the paper's settings, 5-way 1-shot
#   fewshot-jax train --config rcn_omniglot_5way_1shot
# docs/results.md has its figures.
method: compare
data: {source: omniglot, split: shuffled}
episode: {ways: 5, shots: 1, queries: 19}
augment: {orientation: episode}
model: {pooling: antialiased, attention: true, pixel_mean: 0.92206, pixel_std: 0.08426}
loss: {compare: huber, delta: 1.0}
train: {steps: 100_000, optimizer: adamax, learning_rate: 1e-3, clip_norm: 0.5}
