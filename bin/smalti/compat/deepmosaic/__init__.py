"""DeepMosaic's checkpoints, samplesheet, decision rule and prediction table."""
