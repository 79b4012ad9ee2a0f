"""Rows: the statistics of each path on each device, and the table that holds them."""
