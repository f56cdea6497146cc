"""Pileup plots: a site's fragments are collected, laid out as boxes and labels, and rendered as SVG."""
