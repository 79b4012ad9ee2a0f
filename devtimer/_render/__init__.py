"""Turns plain data into tables, documents, traces and plots."""
