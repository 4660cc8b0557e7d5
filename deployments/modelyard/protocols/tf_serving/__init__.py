"""TensorFlow Serving's APIs."""
