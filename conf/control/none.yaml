# The real text alone.
kind: none
