"""Posterior inference for the context tree."""
