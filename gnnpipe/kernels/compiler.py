"""Compiles a kernel, and every kernel that it calls, from its Python source."""

import builtins
import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, TypeVar, cast

import torch

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def compiled(kernel: Kernel) -> Kernel:
    """The kernel as one TorchScript call, which holds no GIL; itself under `GNNPIPE_COMPILE=0`."""
    return cast(Kernel, _compile(kernel))


def compiled_without_grad(kernel: Kernel) -> Kernel:
    """`compiled`, for a kernel that no gradient flows through. Each operation is a fifth cheaper to call."""
    return cast(Kernel, _compile_without_grad(kernel))


def scripted_as(name: str) -> Callable[[Kernel], Kernel]:
    """Has `torch.jit.script` compile the tensor-only function `name` of `gnnpipe.scripting` in place of this one."""

    def mark(function: Kernel) -> Kernel:
        vars(function)["__prepare_scriptable__"] = lambda: sys.modules["gnnpipe.scripting"].entry_point(name)
        return function

    return mark


@functools.cache
def _compile_without_grad(kernel: FunctionType) -> Callable[..., Any]:
    return without_grad(_compile(kernel))


def without_grad(function: Kernel) -> Kernel:
    """Runs it in inference mode, and returns ordinary tensors. Around many kernels, that is paid for once."""

    def run(*arguments: Any) -> Any:
        if torch.is_inference_mode_enabled():
            return function(*arguments)
        with torch.inference_mode():
            result = function(*arguments)
        return _ordinary(result, {})

    return cast(Kernel, run)


def _ordinary(result: Any, done: dict[int, torch.Tensor]) -> Any:
    """The same values as tensors that autograd may save and users may write, unlike those of inference mode."""
    if isinstance(result, (list, tuple)):
        return type(result)([part if part is None or type(part) is int else _ordinary(part, done) for part in result])
    if isinstance(result, torch.Tensor) and id(result) not in done:
        is_short = result.is_cpu and result.numel() <= 8192  # a copy then takes less than a second call does
        done[id(result)] = result.clone() if is_short else result.new_empty(0).set_(result)  # type: ignore[call-overload]
    return done.get(id(result), result)


@functools.cache
def _compile(kernel: FunctionType) -> Callable[..., Any]:
    if os.environ.get("GNNPIPE_COMPILE") == "0" or not hasattr(torch.jit, "CompilationUnit"):
        return kernel
    kernels = _with_callees(kernel, [])
    scopes = [vars(builtins), {"torch.device": torch.device}, *(each.__globals__ for each in kernels)]
    names = {name: value for scope in scopes for name, value in scope.items() if not isinstance(value, FunctionType)}
    try:
        source = "\n".join(map(inspect.getsource, kernels))
    except OSError:  # installed as byte code alone
        return kernel
    unit: Any = torch.jit.CompilationUnit()
    unit.define(source, rcb=names.get)
    function = getattr(unit, kernel.__name__)
    # Asking for its executor makes one, with the callees inlined: a tenth off a small call. The query itself then
    # fails, as nothing has run yet.
    with torch.jit.optimized_execution(True), contextlib.suppress(RuntimeError):
        function.get_debug_state()

    def run(*arguments: Any) -> Any:
        # The optimiser would stall early calls to specialise on shapes that never come again.
        with torch.jit.optimized_execution(False):
            return function(*arguments)

    return run


def _with_callees(kernel: FunctionType, found: list[FunctionType]) -> list[FunctionType]:
    for name in _names(kernel.__code__):
        callee = kernel.__globals__.get(name)
        if isinstance(callee, FunctionType) and callee not in found:
            _with_callees(callee, found)
    found.append(kernel)
    return found


def _names(code: CodeType) -> list[str]:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for inner in nested for name in _names(inner))]
