# The same tokens, last to first.
kind: reversed
