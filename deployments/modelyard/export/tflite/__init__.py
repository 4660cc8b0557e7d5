"""GPT-2 as a `.tflite` file, written operator by operator, with no converter between."""
