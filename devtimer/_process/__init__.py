"""This process: its one set of parts, how they are wired, and what a fork does to them."""
