"""The outputs of a call: VCF, TSV, callable regions and QC metrics."""
