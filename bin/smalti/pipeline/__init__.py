"""The Python side of the Nextflow pipeline: its parameters, its execution plan and its early checks."""
