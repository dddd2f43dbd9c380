"""A simulated NeuN-DAB section with exact truth."""
