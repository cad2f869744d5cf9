"""Dense tensors in, dense tensors out, in TorchScript's subset of Python.

A kernel runs both as it stands and through `compiler.compiled`, so:
- the only globals that it names are `torch`, types and other kernels, and it formats with `str.format`;
- it calls no function of torch that is written in Python, as compiling one needs `torch.jit.script`, which torch 2.16
  lacks. That rules out `torch.unique`, most of `torch.nn.functional`, and `torch.index_select` and `torch.select`,
  which importing PyG replaces; the methods of those names are fine;
- if Python calls it, it returns no named tuple, which is slow to cross over.
"""
