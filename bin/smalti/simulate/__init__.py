"""Simulated genomes, individuals, cohorts and reads, with a known truth set."""
