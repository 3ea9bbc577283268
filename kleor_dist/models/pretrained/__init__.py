"""Models in the format of Hugging Face, by name or from a folder."""
