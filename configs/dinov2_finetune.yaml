# The adaptive triplet loss on all images of your own folder, with DINOv2's last block fine-tuned
#   fewshot-jax train --config dinov2_finetune data.source=FOLDER
# It ends with a cross-validated verdict against the untrained classifier. See docs/training.md.
method: triplet
data: {source: photos, split: none}
episode: {ways: 5, shots: 1, queries: 4}
model: {encoder: dinov2-small, tuned_blocks: 1, depth: 0}
triplet: {mining: all, margin: null}
train: {steps: 100, optimizer: adamw, learning_rate: 3e-4, weight_decay: 0.05, schedule: cosine}
