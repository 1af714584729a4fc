"""Decoding of files, PIL images and arrays to pixels."""
