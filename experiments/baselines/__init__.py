"""Independent implementations in PyTorch and ONNX Runtime, for the tests and benchmarks."""
