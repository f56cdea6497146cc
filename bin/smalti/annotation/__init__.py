"""Annotations from resources: population frequencies, masks, panels of normals and genes."""
