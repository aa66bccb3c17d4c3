"""From a source to windows of token ids: reading, tokenising, cutting, and the controls."""
