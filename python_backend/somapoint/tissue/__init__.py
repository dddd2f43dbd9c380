"""Telling tissue from glass, and finding the areas in which cells cannot be counted."""
