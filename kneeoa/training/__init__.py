"""All that knows Lightning, Hydra or albumentations."""
