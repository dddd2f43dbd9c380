"""The default method: a small U-Net whose pixels point at their cell's centre."""
