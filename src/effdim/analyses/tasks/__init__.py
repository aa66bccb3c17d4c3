"""Which layer, and how many of its dimensions, a task needs."""
