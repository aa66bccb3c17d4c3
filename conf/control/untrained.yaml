# The real text through the same architecture with seeded random weights.
kind: untrained
