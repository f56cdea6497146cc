"""Readers and writers of VCF, interval files, tables and samplesheets."""
