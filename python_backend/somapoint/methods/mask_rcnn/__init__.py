"""torchvision's Mask R-CNN, set up for many small cells."""
