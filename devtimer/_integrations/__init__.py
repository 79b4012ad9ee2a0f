"""Plugins for the tools that people work in."""
