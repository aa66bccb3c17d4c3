# The same tokens in a random order.
kind: shuffled
