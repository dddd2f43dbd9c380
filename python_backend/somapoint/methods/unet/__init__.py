"""The original U-Net, whose loss stresses the gaps between cells."""
