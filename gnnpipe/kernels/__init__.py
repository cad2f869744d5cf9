"""Dense tensors in, dense tensors out, in TorchScript's subset of Python.

A kernel runs both as it stands and through `compiler.compiled`. So it names no global but `torch`
and other kernels, writes its types out in full, and formats strings with `str.format`.
"""
