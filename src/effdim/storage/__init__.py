"""Files: atomic writes, the cache, CSV and the format version."""
