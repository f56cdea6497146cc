"""Sample-wide estimates: depth, sex, error rates and contamination."""
