"""Logging runs to MLflow and fetching them back. The only part that knows MLflow."""
