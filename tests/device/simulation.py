"""The device "sim": CPU memory behind a GPU's rules. It is built on torch 2.13's experimental Python backends.

It refuses mixed devices, shuffles repeated writes, poisons uninitialised memory, and fails where a GPU would hit a
device-side assert, where cuSPARSE would refuse a matrix, and where deterministic mode would raise. It has no streams,
TorchScript cannot run on it, and an error in a backward pass aborts. `install` changes torch for good.
"""

import functools
import sys
import weakref

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.device.counting import tensors_in

aten = torch.ops.aten
CPU, Generator = torch.device("cpu"), torch.Generator

COPIES = {"copy_", "_to_copy", "_has_compatible_shallow_copy_type"}
TAKE_HOST_INDICES = {"index", "index_put", "_index_put_impl"}
INDEXED = ("index", "gather", "scatter", "take", "put", "embedding", "_embedding", "_index", "nll_loss")
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
PRODUCTS = {"mm", "addmm", "mv", "addmv", "_sparse_addmm"}
FACTORIES = "empty empty_strided arange zeros ones full eye linspace scalar_tensor rand randn randint randperm"

_order = Generator().manual_seed(1)
_generators = weakref.WeakValueDictionary()  # the device's, by address: the dispatcher hands over another object


class DeviceFault(BaseException):
    """What ends a real device's context. It is no `Exception`, as no handler could recover from it."""


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        is_dense = host.layout == torch.strided
        place = {"strides": host.stride(), "storage_offset": host.storage_offset()} if is_dense else {}
        self = cls._make_wrapper_subclass(
            cls, host.shape, **place, dtype=host.dtype, device="sim:0", dispatch_layout=not is_dense, storage_size=2**50
        )
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func is torch.ops.prim.layout.default:
            return args[0].host.layout
        result = func.decompose(*args, **(kwargs or {})) if _is_composite(func) else NotImplemented
        return run(func, *args, **(kwargs or {})) if result is NotImplemented else result

    @property
    def __class__(self):
        return type(self)

    @__class__.setter
    def __class__(self, kind):
        """A tensor that is given another class stays on this device."""
        vars(object)["__class__"].__set__(self, type(kind.__name__, (kind, Simulated), {}))

    # torch does these without its dispatcher.

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert sim:0 device type tensor to numpy")
        return self.detach().cpu().numpy()

    def data_ptr(self):
        return self.host.data_ptr()

    def untyped_storage(self):
        return self.host.untyped_storage()

    def set_(self, source):
        with torch.no_grad():
            return Simulated(self.host.set_(source.host))

    def __getitem__(self, index):
        return super().__getitem__(_lists_as_tensors(index))

    def __setitem__(self, index, value):
        value = value if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=self.dtype)
        super().__setitem__(_lists_as_tensors(index), value)

    def new_tensor(self, data, dtype=None):
        return torch.tensor(data, dtype=dtype or self.dtype, device=self.device)

    def __reduce_ex__(self, protocol):
        return _restore, (self.host.detach(), self.requires_grad)

    def __deepcopy__(self, memo):
        return _restore(self.host.clone(), self.requires_grad)

    def __repr__(self):
        return f"Simulated({self.host!r})"


@functools.cache
def _is_composite(func):
    """Whether torch runs it as other operations. Only inference mode shows these."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd")


def _restore(host, requires_grad):
    return Simulated(host).requires_grad_(requires_grad)


def _lists_as_tensors(index):
    if isinstance(index, tuple):
        return tuple(map(_lists_as_tensors, index))
    return torch.tensor(index, dtype=None if index else torch.int64) if isinstance(index, list) else index


def run(func, *args, **kwargs):
    name = func.overloadpacket.__name__
    tensors = tensors_in([*args, *kwargs.values()])
    wrappers = {id(each.host): each for each in tensors if isinstance(each, Simulated)}
    stays = torch.device(kwargs.get("device") or "sim").type == "sim"
    if name not in COPIES:
        _refuse_host_operands(name, args, kwargs)
    args, kwargs = _map(_on_host, args), {key: _on_host(value) for key, value in kwargs.items()}
    _refuse_as_cuda_does(name, args)
    try:
        result = func(*_shuffled(name, args, kwargs), **kwargs)
    except (IndexError, RuntimeError) as error:
        if name.startswith(INDEXED) and any(words in str(error) for words in ("out of", "valid range")):
            raise DeviceFault(f"device-side assert in {name}: {error}") from None
        raise
    if name in UNINITIALISED:
        _poison(result)
    if name == "topk" and args[4:] == (False,):  # unsorted results come in any order
        result = tuple(each.flip(args[2]) for each in result)

    def wrap(host):
        if not isinstance(host, torch.Tensor) or not stays:
            return host
        if func._schema.is_mutable and any(host is _on_host(each) for each in tensors):
            return _resized(wrappers[id(host)]) if id(host) in wrappers else host
        with torch.inference_mode(tensors[0].is_inference() if func.is_view else torch.is_inference_mode_enabled()):
            return Simulated(host)

    return _map(wrap, result)


def _map(function, value):
    return type(value)([_map(function, each) for each in value]) if type(value) in (list, tuple) else function(value)


def _on_host(value):
    return value.host if isinstance(value, Simulated) else CPU if isinstance(value, torch.device) else value


def _resized(tensor):
    """`out=` may have changed the shape."""
    if tensor.shape != tensor.host.shape:
        tensor.data = Simulated(tensor.host)
    return tensor


def _refuse_host_operands(name, args, kwargs):
    operands = [args[0], *args[2:]] if name.rstrip("_") in TAKE_HOST_INDICES else args
    if kwargs.get("generator") is not None and kwargs["generator"]._cdata not in _generators:
        raise RuntimeError(f"Expected a 'sim' device type for generator but found 'cpu' in {name}")
    if name.endswith("_like") or name.startswith("new_"):
        return
    if any(not isinstance(each, Simulated) and each.dim() for each in tensors_in([*operands, *kwargs.values()])):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found sim:0 and cpu")


def _refuse_as_cuda_does(name, args):
    if name == "_sparse_mm_reduce_impl":
        raise NotImplementedError("torch.sparse.mm takes `reduce` on the CPU alone")
    for matrix in args if name in PRODUCTS else ():
        is_sparse = isinstance(matrix, torch.Tensor) and matrix.layout in (torch.sparse_csr, torch.sparse_csc)
        if is_sparse and matrix.values().shape[0] > matrix.shape.numel():
            raise RuntimeError("cuSPARSE refuses a matrix with more entries than cells")
    if torch.are_deterministic_algorithms_enabled() and (
        (name.rstrip("_") == "cumsum" and args[0].is_floating_point())
        or (name == "_embedding_bag_backward" and args[8] == 2)
        or (name == "bincount" and args[1:2] not in [(), (None,)])
        or (name.rstrip("_") == "scatter_reduce" and args[4] == "prod")
        or name.rstrip("_") in ("put", "histc", "kthvalue")
    ):
        raise RuntimeError(f"{name} does not have a deterministic implementation")


def _shuffled(name, args, kwargs):
    """The same writes in another order, which matters only where several go to one place."""
    name = name.rstrip("_")
    if name in ("scatter", "index_copy") and isinstance(args[3], torch.Tensor) and args[2].dim() and args[3].dim():
        target, dim, index, values = args
        along = dim if name == "scatter" else 0
        order = torch.randperm(index.shape[along], generator=_order, device=CPU)
        return target, dim, index.index_select(along, order), values.index_select(dim, order)
    if name in TAKE_HOST_INDICES - {"index"} and not (args[3:4] == (True,) or kwargs.get("accumulate")):
        target, indices, values = args[:3]
        if all(each is not None and each.dtype != torch.bool and each.dim() for each in indices):
            indices = torch.broadcast_tensors(*indices)
            if values.shape[: indices[0].dim()] == indices[0].shape and len(indices) == target.dim():
                order = torch.randperm(len(values), generator=_order, device=CPU)
                return target, [each[order] for each in indices], values[order], *args[3:]
    return args


def _poison(tensor):
    if tensor.layout != torch.strided or tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return
    is_whole = not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)
    tensor.fill_(torch.iinfo(tensor.dtype).max - 7 if is_whole else float("nan"))


class _AlsoTorchs(type(Generator)):
    def __instancecheck__(cls, value):
        return isinstance(value, Generator)


class AnyGenerator(Generator, metaclass=_AlsoTorchs):
    """A generator of the CPU that names the device it was made for."""

    def __new__(cls, device="cpu"):
        if torch.device(device).type != "sim":
            return Generator(device)
        self = Generator.__new__(cls)
        _generators[self._cdata] = self
        return self

    def __init__(self, device="cpu"):
        pass

    @property
    def device(self):
        return torch.device("sim:0")


def _through_host(make):
    """torch would write a list straight into the device's memory."""

    @functools.wraps(make)
    def made(data, *args, device=None, requires_grad=False, **kwargs):
        if device is None or torch.device(device).type != "sim" or isinstance(data, Simulated):
            result = make(data, *args, device=device, **kwargs)
        else:
            result = make(data, *args, device=CPU, **kwargs).to(device)
        return result.requires_grad_() if requires_grad else result

    return made


def _copy(source, target, non_blocking=False):
    _on_host(target).copy_(_on_host(source))
    return target


@functools.cache
def install():
    """Returns the libraries, which must stay alive."""
    _setup_privateuseone_for_python_backend("sim")
    torch.sim.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    torch.autograd.set_multithreading_enabled(False)
    library = torch.library.Library("aten", "IMPL")
    for packet in (getattr(aten, name) for name in FACTORIES.split()):
        for overload in packet.overloads():
            if "out" not in overload and "names" not in overload:
                library.impl(
                    getattr(packet, overload), functools.partial(run, getattr(packet, overload)), "PrivateUse1"
                )
    autocast = torch.library.Library("_", "IMPL")
    autocast.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    library.impl("_to_copy", functools.partial(run, aten._to_copy.default), "SparseCsrPrivateUse1")
    library.impl("_copy_from", _copy, "PrivateUse1")
    torch.tensor, torch.as_tensor = _through_host(torch.tensor), _through_host(torch.as_tensor)
    for module in [module for name, module in sys.modules.items() if name == "torch" or name.startswith("gnnpipe.")]:
        if getattr(module, "Generator", None) is Generator:
            module.Generator = AnyGenerator
    return library, autocast
