"""Any `.tflite` file, on LiteRT. Nothing here imports TensorFlow or JAX."""
