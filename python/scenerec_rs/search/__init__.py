"""Unsupervised image retrieval and near-duplicate detection."""
