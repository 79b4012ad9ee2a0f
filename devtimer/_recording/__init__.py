"""What this process has measured, and where that goes: rows, subscribers and files."""
