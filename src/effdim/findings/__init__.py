"""A stored run in words and pictures. It needs no model."""
