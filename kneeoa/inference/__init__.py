"""Preparing images and grading them. Imports neither Lightning, Hydra nor albumentations."""
