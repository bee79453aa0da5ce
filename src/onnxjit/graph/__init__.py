"""Loading ONNX models, and tracing them into tensors."""
