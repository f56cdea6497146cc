"""The HTML report of a run, and the plots in it."""
