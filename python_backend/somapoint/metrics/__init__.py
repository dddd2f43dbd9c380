"""Matching and scores."""
