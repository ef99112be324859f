"""Framed knees to grades."""
