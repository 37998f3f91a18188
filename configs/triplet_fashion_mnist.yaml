# The triplet paper's network with the standard loss, margin 0.2
#   fewshot-jax train --config triplet_fashion_mnist
# Not run in full. docs/results.md has it at 3,000 steps.
method: triplet
data: {source: fashion_mnist, split: images}
episode: {ways: 10, shots: 1, queries: 5}
model: {encoder: conv3, width: 64, pooling: plain, attention: false, embedding: 64}
triplet: {mining: random, margin: 0.2}
train: {steps: 20_000, optimizer: adamw, learning_rate: 1e-3, clip_norm: null, checkpoint_every: 5000}
