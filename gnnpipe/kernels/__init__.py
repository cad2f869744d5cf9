"""Dense tensors in, dense tensors out, in TorchScript's subset of Python.

A kernel runs both as it stands and through `compiler.compiled`. So the only globals that it names
are `torch`, types and other kernels, and it formats strings with `str.format`. It calls none of
torch's functions that are written in Python, such as `torch.unique` and most of
`torch.nn.functional`: compiling those needs `torch.jit.script`, which torch 2.16 lacks. A named tuple is
slow to cross from compiled code into Python: kernels that Python calls return plain tuples.
"""
