"""Compatibility with the files and decision rules of other programs."""
