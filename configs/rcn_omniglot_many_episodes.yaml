# The Robust Compare Network with 32 episodes in a step, for many devices
#   fewshot-jax train --config rcn_omniglot_many_episodes
# Not run in full.
method: compare
data: {source: omniglot, split: shuffled}
episode: {ways: 20, shots: 1, queries: 10}
augment: {orientation: episode}
model: {pooling: antialiased, attention: true, pixel_mean: 0.92206, pixel_std: 0.08426}
loss: {compare: huber, delta: 1.0}
train: {steps: 10_000, episodes_per_step: 32, optimizer: adamax, learning_rate: 2e-3, log_every: 100}
