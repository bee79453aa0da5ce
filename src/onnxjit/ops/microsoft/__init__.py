"""The com.microsoft operators that published and ONNX Runtime-optimized models use."""
