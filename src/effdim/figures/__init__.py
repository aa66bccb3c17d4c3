"""Figures, drawn from plain data, a figure a file."""
