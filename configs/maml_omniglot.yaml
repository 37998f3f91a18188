# MAML with its second-order gradient, on Omniglot
#   fewshot-jax train --config maml_omniglot
method: maml
data: {source: omniglot, split: shuffled}
episode: {ways: 5, shots: 1, queries: 5}
augment: {orientation: classes}
model: {width: 32, pooling: plain, attention: false, pixel_mean: 0.92206, pixel_std: 0.26}
maml: {rate: 0.4, steps: 1, test_steps: 3}
train: {steps: 5000, episodes_per_step: 4, optimizer: muon, learning_rate: 6e-3, schedule: cosine, clip_norm: 10}
eval: {episodes: 10_000}
