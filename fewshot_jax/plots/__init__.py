"""Pictures of runs, episodes and embeddings, and sheets of thumbnails."""
