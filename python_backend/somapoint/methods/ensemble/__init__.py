"""The neuron paper's eight U-Nets, watershed and IoU filter."""
