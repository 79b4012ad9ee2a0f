"""`watch`: spans around the children of a torch module."""
