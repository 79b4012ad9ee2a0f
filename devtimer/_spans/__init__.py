"""Spans: the context manager, the decorators, nesting, and the rows that readings go to."""
