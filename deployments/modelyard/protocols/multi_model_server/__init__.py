"""multi-model-server's inference API, which is also that of SageMaker's containers."""
