"""The OpenAI API: chat, completions, embeddings and the model list."""
