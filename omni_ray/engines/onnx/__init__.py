"""The CPU engine: fused ONNX Runtime graphs, built from a checkpoint at start-up."""
