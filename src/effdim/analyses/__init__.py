"""What the dimensions are good for, a folder each."""
