"""The classifiers that separate true variants from artifacts, their files, and batched inference."""
