"""Encoders, which convert the reads at a site into a network's input."""
