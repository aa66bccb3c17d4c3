# Tokens drawn uniformly from the ordinary vocabulary.
kind: random_tokens
