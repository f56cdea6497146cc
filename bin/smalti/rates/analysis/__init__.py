"""Analyses of fitted rate models."""
