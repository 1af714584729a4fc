"""`SceneClassifier` and its training."""
