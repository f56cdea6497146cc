"""Recounting of known sites in an individual's tissues, or in amplicons against a control."""
