"""A fitted classifier as one ONNX file, from a picture of any size to the answer."""
