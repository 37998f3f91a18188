# A small compare network on characters drawn from fonts; needs no download
#   fewshot-jax train --config quickstart
# 99% on unseen characters, from 20% untrained, in 40 seconds on one core of an AMD EPYC.
method: compare
data: {source: glyphs}
episode: {ways: 5, shots: 1, queries: 5}
augment: {orientation: classes, degrees: 8, shift: 0.04, stretch: 0.08}
model: {width: 32, hidden: 32, shots: mean}
loss: {compare: softmax}
train:
  steps: 1500
  episode: {ways: 16, shots: 1, queries: 2}
  optimizer: adamw
  learning_rate: 4e-3
  schedule: cosine
  validate_every: 500
