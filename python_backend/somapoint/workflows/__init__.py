"""What users do: train, detect, evaluate, inspect."""
