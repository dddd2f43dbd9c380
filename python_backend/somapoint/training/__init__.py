"""The plan measured from the data, augmentation and the one training loop."""
