# The triplet paper's recipe: adaptive margin, penalty and reward
#   fewshot-jax train --config adaptive_triplet_fashion_mnist
# docs/results.md has its figures.
method: triplet
data: {source: fashion_mnist, split: images}
episode: {ways: 10, shots: 1, queries: 5}
model: {encoder: conv3, width: 64, pooling: plain, attention: false, embedding: 64}
triplet: {mining: random, margin: null, beta: 0.5, k: 0.25}
train: {steps: 20_000, optimizer: adamw, learning_rate: 1e-3, clip_norm: null, checkpoint_every: 5000}
