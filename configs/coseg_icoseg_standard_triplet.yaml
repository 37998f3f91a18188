# The plain CoSegNet with the standard triplet loss, for the paper's comparison
#   fewshot-jax train --config coseg_icoseg_standard_triplet
# docs/segmentation.md has its figures.
method: cosegment
data: {source: icoseg, size: 336}
episode: {ways: 4, groups: 4, shots: 1, queries: 1}
model: {encoder: dinov2-small, width: 32, depth: 2, hidden: 16}
triplet: {weight: 0.1, mining: random, margin: 0.2}
train: {steps: 500, optimizer: adamw, learning_rate: 5e-3, weight_decay: 0.05, schedule: cosine, clip_norm: 1.0}
