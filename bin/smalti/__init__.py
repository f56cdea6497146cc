"""Mosaic variant calling and context-dependent mutation-rate models."""

__version__ = "0.2.0"
