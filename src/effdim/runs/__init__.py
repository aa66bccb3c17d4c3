"""A run's data, record, layers, tables and notes. No torch, and no matplotlib."""
