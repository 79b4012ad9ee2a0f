"""`watch`: spans around the layers of a torch module.

devtimer does not depend on torch, so `watching` imports the modules that need torch only after it
has been given a torch module.
"""
