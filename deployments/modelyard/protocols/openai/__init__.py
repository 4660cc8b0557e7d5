"""The OpenAI API: completions, embeddings and the model list."""
