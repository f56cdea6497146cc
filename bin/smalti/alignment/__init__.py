"""Aligned reads as arrays: BAM and CRAM decoding, coverage, pileups, phasing and the read editor."""
