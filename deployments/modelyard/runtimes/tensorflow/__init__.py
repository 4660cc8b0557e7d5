"""SavedModels and TF Hub modules, run in a TensorFlow session as TF Serving runs them."""
