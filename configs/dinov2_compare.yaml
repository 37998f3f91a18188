# A compare head on frozen DINOv2 features of your own folder
#   fewshot-jax train --config dinov2_compare data.source=FOLDER
# A folder too small to split is trained on whole, and cross-validated. See docs/training.md.
method: compare
data: {source: photos}
episode: {ways: 5, shots: 1, queries: 4}
model: {encoder: dinov2-small, width: 128, depth: 0, hidden: 64, shots: mean}
loss: {compare: softmax}
train: {steps: 2000, optimizer: adamw, learning_rate: 2e-3, weight_decay: 0.05, schedule: cosine}
