"""Blocks to cells: ownership at seams and streaming."""
