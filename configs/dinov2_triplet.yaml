# The adaptive triplet loss on frozen DINOv2 features of your own folder
#   fewshot-jax train --config dinov2_triplet data.source=FOLDER
# A folder too small to split is trained on whole, and cross-validated. See docs/training.md.
method: triplet
data: {source: photos}
episode: {ways: 5, shots: 1, queries: 4}
model: {encoder: dinov2-small, width: 128, depth: 1}
triplet: {mining: all, margin: null}
train: {steps: 300, optimizer: adamw, learning_rate: 3e-4, weight_decay: 0.05, schedule: cosine}
