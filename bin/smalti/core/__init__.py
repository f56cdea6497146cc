"""Errors, atomic writes, threads, numba configuration and shared statistics."""
