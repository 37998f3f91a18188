# CoSegNet with examples, a closer look and learned edges: the ready model coseg
#   fewshot-jax train --config coseg_icoseg
method: cosegment
data: {source: icoseg, size: 308}
episode: {ways: 4, groups: 4, shots: 1, queries: 1}
model: {encoder: dinov2-small, precision: bfloat16, width: 32, depth: 2, hidden: 16}
cosegment: {appearance: true, examples: true, close_up: true, scenes: 400}
triplet: {weight: 0.1, mining: random, margin: null}
train: {steps: 1000, optimizer: muon, learning_rate: 0.015, weight_decay: 0.05, schedule: cosine, clip_norm: 1.0}
