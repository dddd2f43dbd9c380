"""Clicks to label images: forest, region growing and redrawing from a prediction."""
