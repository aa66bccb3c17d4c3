"""From a source to its records: files, tables, downloads and data sets."""
