"""Transformers from images to feature vectors."""
