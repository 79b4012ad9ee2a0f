"""The log: what spans, steps and the hooks on a framework note as the program runs."""
