"""What the methods share that find a box for each cell, and then its mask."""
