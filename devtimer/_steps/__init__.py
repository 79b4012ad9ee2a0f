"""Reading the log: one record for each finished step, and the history of those records."""
