"""Pixels: one Image interface, file readers, resampling and intensity scaling."""
