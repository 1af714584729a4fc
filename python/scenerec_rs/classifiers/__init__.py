"""Classifiers of feature vectors, with calibrated probabilities."""
