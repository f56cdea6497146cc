"""Mosaic variant calling: sample statistics, the stages, genotyping and outputs."""
