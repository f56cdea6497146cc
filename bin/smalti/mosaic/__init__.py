"""Analyses of finished calls: tissues, spectra and recurrence."""
