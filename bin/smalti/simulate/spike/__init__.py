"""Spike-in BAMs: a copy of a sample's reads with mosaic variants edited in, and a truth VCF."""
