"""Fast YOLO finds each cell's box, and a small U-Net outlines the cell in it."""
