"""Loading a checkpoint and capturing its hidden states. The only part that knows transformers."""
