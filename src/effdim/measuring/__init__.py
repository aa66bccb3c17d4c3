"""From settings to a plan, and from a plan to the quantities of its samples."""
