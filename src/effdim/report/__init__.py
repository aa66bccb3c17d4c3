"""The comparison of many runs: one page, one table, and figures for a paper."""
