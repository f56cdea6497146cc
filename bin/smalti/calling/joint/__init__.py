"""Joint calling of families, and of several tissues of one individual."""
