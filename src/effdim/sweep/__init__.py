"""Hydra jobs, the bookkeeping of a sweep, and MLflow."""
