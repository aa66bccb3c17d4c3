"""Comparing two stored runs. It needs no model, and no torch."""
