"""Counting sites and mutations by sequence context."""
