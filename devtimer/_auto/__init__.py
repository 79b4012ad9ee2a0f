"""Automatic phases: the steps and phases of a torch program that has not been edited."""
