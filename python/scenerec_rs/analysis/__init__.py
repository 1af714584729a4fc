"""Evaluation, reports and explanations."""
