"""A CUDA device that exists only in name, on which a misplaced tensor fails as it would on a real one.

Its tensors report `cuda:0`, so the code takes its GPU paths and CUDA's autocast rules apply, while the CPU's kernels
compute their values. It says nothing about CUDA's own kernels, cuDNN or NCCL. It rests on private parts of PyTorch and
cannot be undone, so it is for a process of its own.
"""

from collections import defaultdict
from graphlib import TopologicalSorter
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

aten = torch.ops.aten
GPU = torch.device("cuda", 0)
_HALF = (torch.float16, torch.bfloat16)
_TAKE_CPU_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# Few CPUs have fast half-precision kernels for these.
_PRODUCTS = {aten.convolution, aten.convolution_backward, aten.mm, aten.addmm, aten.bmm}


def obstacle():
    """Why there can be no simulated GPU here, if there is a reason."""
    if torch.cuda.is_available():
        return "this machine has a real GPU"
    if not torch.backends.cuda.is_built():
        return "this PyTorch was built without CUDA"
    if not all(hasattr(torch._C, name) for name in ("_ensureCUDADeviceGuardSet", "_set_only_lift_cpu_tensors")):
        return f"PyTorch {torch.__version__} cannot name a CUDA device without a driver"
    return None


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = dict(strides=values.stride(), storage_offset=values.storage_offset(), dtype=values.dtype)
        tensor = cls._make_wrapper_subclass(cls, values.shape, device=GPU, **layout)
        tensor.on_cpu = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _dispatch(operator, args, kwargs or {})

    # PyTorch implements the rest on a tensor's storage, which a wrapper lacks.
    def tolist(self):
        return self.on_cpu.tolist()

    def __format__(self, spec):
        return format(self.on_cpu, spec)

    def __reduce_ex__(self, protocol):
        return self.on_cpu.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        return torch.nn.Parameter(twin, self.requires_grad) if isinstance(self, torch.nn.Parameter) else twin


# An operator's arguments and results nest only in these ways, and PyTorch's general walk would double its time.
def _tensors(tree):
    if isinstance(tree, (list, tuple, dict)):
        return [leaf for branch in (tree.values() if isinstance(tree, dict) else tree) for leaf in _tensors(branch)]
    return [tree] if isinstance(tree, torch.Tensor) else []


def _map(kind, function, tree):
    if isinstance(tree, (list, tuple)):
        return type(tree)([_map(kind, function, branch) for branch in tree])
    if isinstance(tree, dict):
        return {key: _map(kind, function, branch) for key, branch in tree.items()}
    return function(tree) if isinstance(tree, kind) else tree


def _check_one_device(operator, args, kwargs):
    """CUDA lets a CPU tensor in only as a scalar, as an index, in a copy, or as an empty part of a concatenation."""
    kind = operator.overloadpacket
    if kind is aten.copy_:
        return
    if kind in _TAKE_CPU_INDICES and isinstance(args[0], GpuTensor):
        args = args[0], args[2:]
    for tensor in _tensors((args, kwargs)):
        if not (isinstance(tensor, GpuTensor) or tensor.dim() == 0 or (kind is aten.cat and tensor.shape == (0,))):
            raise RuntimeError(f"{operator} got a tensor of shape {tuple(tensor.shape)} on the CPU beside one on {GPU}")


def _compute(operator, args, kwargs):
    """What CUDA would give, from CPU tensors."""
    kind = operator.overloadpacket
    if kind in (aten._softmax, aten._log_softmax) and args[2]:  # Only CUDA widens within the kernel.
        return operator(args[0].float(), args[1], False)
    if kind in (aten._softmax_backward_data, aten._log_softmax_backward_data):
        return operator(*args[:3], args[0].dtype).to(args[3])
    if kind in _PRODUCTS and (dtype := args[0].dtype) in _HALF:
        if any(tensor.dtype != dtype for tensor in _tensors(args)):
            raise RuntimeError(f"{operator} got {[tensor.dtype for tensor in _tensors(args)]}")
        result = operator(*_map(torch.Tensor, torch.Tensor.float, args), **kwargs)
        return _map(torch.Tensor, lambda tensor: tensor.to(dtype), result)
    return operator(*args, **kwargs)


def _dispatch(operator, args, kwargs):
    given = _tensors((args, kwargs))
    from_gpu = any(isinstance(tensor, GpuTensor) for tensor in given)
    to_gpu = kwargs["device"].type == GPU.type if kwargs.get("device") else from_gpu
    if not (from_gpu or to_gpu):
        return operator(*args, **kwargs)
    if from_gpu:
        _check_one_device(operator, args, kwargs)
    cpu_args, cpu_kwargs = _map(GpuTensor, lambda tensor: tensor.on_cpu, (args, kwargs))
    if kwargs.get("device"):
        cpu_kwargs["device"] = torch.device("cpu")
    result = _compute(operator, cpu_args, cpu_kwargs)
    if torch.Tag.inplace_view in operator.tags:
        return return_and_correct_aliasing(operator, args, kwargs, GpuTensor(result))
    written = {id(getattr(one, "on_cpu", one)): one for one in given} if operator._schema.is_mutable else {}

    def place(tensor):
        return written[id(tensor)] if id(tensor) in written else GpuTensor(tensor) if to_gpu else tensor

    return _map(torch.Tensor, place, result)


class _Everywhere(TorchDispatchMode):
    """Also sees the calls that make a GPU tensor out of none."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _dispatch(operator, args, kwargs or {})


@torch.no_grad()
def _backward(loss):
    """Autograd's engine asks the driver for streams, so this calls the graph's nodes itself, last first."""
    order, pending, seen = TopologicalSorter(), [loss.grad_fn], {loss.grad_fn}
    while pending:
        node = pending.pop()
        for earlier in {earlier for earlier, _ in node.next_functions} - {None}:
            order.add(earlier, node)
            if earlier not in seen:
                seen.add(earlier)
                pending.append(earlier)
    sums = defaultdict(dict, {loss.grad_fn: {0: torch.ones_like(loss)}})
    for node in order.static_order():
        arrived = sums.pop(node, {})
        if not arrived:
            continue
        if hasattr(node, "variable"):
            weight = node.variable
            weight.grad = (torch.zeros_like(weight) if weight.grad is None else weight.grad).add_(arrived[0])
            continue
        results = getattr(node, "apply", node)(*(arrived.get(slot) for slot in range(len(node._input_metadata))))
        edges = node.next_functions
        for (earlier, slot), gradient in zip(edges, results if isinstance(results, tuple) else [results], strict=False):
            if earlier is not None and gradient is not None:
                wanted = earlier._input_metadata[slot]
                gradient = gradient.sum_to_size(wanted.shape).to(wanted.dtype)
                sums[earlier][slot] = sums[earlier].get(slot, 0) + gradient


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None):
    """PyTorch would ask the driver which kernel to use."""
    return aten._scaled_dot_product_attention_math(query, key, value, attn_mask, dropout_p, is_causal, scale=scale)[0]


def install():
    """From here on, the process has one GPU."""
    import mmengine.device.utils
    import mmengine.runner.runner

    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    answers = {
        **dict.fromkeys(("_lazy_init", "synchronize", "set_device", "set_rng_state", "reset_peak_memory_stats")),
        **dict.fromkeys(("manual_seed", "manual_seed_all", "get_rng_state")),
        **dict.fromkeys(("current_device", "memory_allocated", "max_memory_allocated", "_exchange_device"), 0),
        **dict.fromkeys(("is_available", "is_bf16_supported"), True),
        "is_current_stream_capturing": False,
        "device_count": 1,
        "get_device_name": "a simulated GPU",
        "get_device_capability": (8, 0),
        "get_device_properties": SimpleNamespace(total_memory=8e9),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    torch.backends.cudnn.enabled = False
    torch.nn.functional.scaled_dot_product_attention = _attention
    torch.Tensor.backward = _backward
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # A CPU parameter cannot take a wrapper's data.
    mmengine.device.utils.DEVICE = GPU.type
    mmengine.runner.runner.collect_env = dict
    _Everywhere().__enter__()
