"""The mutational spectrum, rate model and burden of the mosaic calls of a sample or a group."""
