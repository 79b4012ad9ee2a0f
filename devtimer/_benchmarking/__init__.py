"""How long does this take, and is B faster than A?"""
