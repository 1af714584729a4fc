"""Shared utilities: validation, errors, progress, files, threads and the estimator base class."""
