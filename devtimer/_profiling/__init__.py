"""Profiles: what the spans add up to."""
