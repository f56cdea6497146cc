"""The directory of population frequencies, masks and gene models that `smalti-mosaic resources` prepares."""
