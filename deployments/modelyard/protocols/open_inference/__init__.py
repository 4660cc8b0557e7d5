"""The Open Inference Protocol, with Triton's binary tensor and generate extensions."""
