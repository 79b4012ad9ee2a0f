"""What devtimer knows about torch.

`framework`, `compiling`, `autograd`, `distributed` and `scripting` never import torch, and look
only at what the program has imported. The other modules are loaded once it has imported torch.
"""
