"""Using trained models: scoring them, classifying and segmenting."""
