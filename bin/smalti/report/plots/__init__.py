"""The plots of the report, which the analysis commands also save as images."""
