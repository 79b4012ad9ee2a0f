"""`watch`: spans around the layers of a torch module.

- `watching` has the public function and its handle.
- `finding` decides which modules are layers, and names them.
- `taps` intercepts a module's calls.
- `calls` opens and closes the spans of one call, forward and backward.
- `tensors` finds the tensors in a call's inputs and outputs.
- `watcher` holds the state of one watch, and gives its warnings.
- `torch_private` is the only module that uses torch's private names.

devtimer does not depend on torch, so `watching` imports the modules that need torch only after
it has been given a torch module.
"""
