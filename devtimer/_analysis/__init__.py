"""What profiles hold and what can be concluded from them. Everything here is plain data."""
