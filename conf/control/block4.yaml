# Whole blocks of tokens in a random order.
kind: block
block_size: 4
