"""The reference genome: bases, contigs, intervals, ploidy and variants."""
