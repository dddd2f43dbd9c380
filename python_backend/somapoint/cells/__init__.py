"""The cell table: polygons, region counts and their file formats."""
