"""torch's private entry points that the library uses: the first place to look when a new torch breaks it.

The getters are bound here once, since the `torch.backends` properties around them cost microseconds a call.
"""

import contextlib
import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch._guards import CompileContext, TracingContext
from torch._prims_common import suggest_memory_format as suggest_memory_format
from torch._subclasses import FakeTensor as FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.nn.modules import module as _modules
from torch.utils import _python_dispatch, _pytree

_C: Any = torch._C
Made = TypeVar("Made")
Function = TypeVar("Function", bound=Callable[..., Any])

# Global and thread-local state
fp32_precision = _C._get_fp32_precision_getter
cudnn_enabled = _C._get_cudnn_enabled
cudnn_benchmark = _C._get_cudnn_benchmark
cudnn_deterministic = _C._get_cudnn_deterministic
deterministic_algorithms = _C._get_deterministic_algorithms
mkldnn_enabled = _C._get_mkldnn_enabled
any_autocast_enabled = _C._is_any_autocast_enabled
disable_autocast = _C._DisableAutocast
is_jit_tracing = _C._is_tracing
dispatch_mode_count = _C._len_torch_dispatch_stack
dispatch_modes = _python_dispatch._get_current_dispatch_mode_stack

# Kernels, and torch's choice among them
ConvBackend = _C._ConvBackend
select_conv_backend = _C._select_conv_backend
conv_memory_format = _C._conv_determine_backend_memory_format
thnn_ops = _C._nn
mkldnn_ops: Any = torch.ops.mkldnn  # empty in a torch without MKLDNN
has_amx = torch.cpu._is_amx_tile_supported
has_avx512 = torch.cpu._is_avx512_supported

# Tensors
_TORCHS_TENSORS = (Tensor, nn.Parameter, FakeTensor, FunctionalTensor, _C.TensorBase)
has_storage = _C._has_storage
disable_subclass_functions = _C.DisableTorchFunctionSubclass
map_tensors = _pytree.tree_map_only
leaves = _pytree.tree_leaves
subclass_over: Callable[..., Any] = Tensor._make_subclass

# Modules. The library also reads their `_parameters`, `_buffers`, `_modules` and hooks, since `__getattr__` is slow.
CALL_OVERRIDE = "_compiled_call_impl"  # an attribute that is called in place of hooks and `forward`, and never pickled
global_pre_hooks: dict[Any, Any] = _modules._global_forward_pre_hooks

_distributed = sys.modules.get("torch.distributed.distributed_c10d")  # torch loads it, unless it was built without


def without_python(operator: Any) -> Any:
    """The C++ function behind an overload of `torch.ops`."""
    return getattr(operator, "_op", operator)


def is_transformed() -> bool:
    """Whether forward-mode AD or a `torch.func` transform is active."""
    return bool(forward_ad._current_level >= 0 or _C._are_functorch_transforms_active())


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Pauses `torch.jit.trace`, under which sizes are tensors and reading one is warned of."""
    state = _C._get_tracing_state()
    _C._set_tracing_state(None)
    try:
        yield
    finally:
        _C._set_tracing_state(state)


def cpu_rounds_fp32() -> bool:
    """Whether torch is set to compute an fp32 convolution or GEMM in less precision, where this CPU can."""
    precisions = fp32_precision("mkldnn", "conv"), fp32_precision("mkldnn", "matmul")
    return "bf16" in precisions or ("tf32" in precisions and has_amx())


def tensor_guard(*tensors: Tensor) -> Callable[..., bool]:
    """Returns Dynamo's check that tensors match these in class, dtype, device, shape, strides and `requires_grad`.

    It also fails where autocast, a tracer, a dispatch mode or inference mode has begun or ended since.
    """
    sizes, strides = [list(tensor.shape) for tensor in tensors], [list(tensor.stride()) for tensor in tensors]
    return _C._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check


def has_own_operators(tensor: Tensor) -> bool:
    """Whether the tensor's class overrides torch's operators, as a sharded or quantized tensor does.

    The fake and functional tensors of a compiler do not count.
    """
    if type(tensor) in _TORCHS_TENSORS:
        return False
    users = [cls for cls in type(tensor).__mro__ if cls not in _TORCHS_TENSORS]
    return any("__torch_dispatch__" in cls.__dict__ or "__torch_function__" in cls.__dict__ for cls in users)


def constant_under_dynamo(function: Function) -> Function:
    """Marks the function as `torch.compiler.assume_constant_result` does, without importing all of Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def current_raw_stream(device_index: int) -> int:
    """The `cudaStream_t` of the device's current stream."""
    return int(_C._cuda_getCurrentRawStream(device_index))


def is_inside_compiler() -> bool:
    """Whether `torch.compile` is at work in this thread, and so may be inspecting real tensors."""
    return CompileContext.try_get() is not None


def inductor_backend(mode: str | None, options: dict[str, Any] | None) -> Any:
    """Returns the Inductor backend that `torch.compile` would use for this mode and these options."""
    return torch._TorchCompileInductorWrapper(mode, options, None)


def after_autograd(inductor: Any, rewrite: Callable[[Any], None], key: str) -> None:
    """Makes Inductor call `rewrite` on its functional forward and backward graphs, after the user's own passes.

    `key` goes into the keys of Inductor's and AOTAutograd's caches.
    """
    _add_pass(inductor, "post_grad_custom_post_pass", rewrite, key)


def before_inductors_fusions(inductor: Any, rewrite: Callable[[Any], None], key: str) -> None:
    """As `after_autograd`, but earlier: the weights are frozen, and Inductor has yet to match its patterns."""
    _add_pass(inductor, "post_grad_custom_pre_pass", rewrite, key)


def before_partition(inductor: Any, rewrite: Callable[[Any], None], key: str) -> None:
    """As `after_autograd`, but on the joint graph of the forward and the backward pass."""
    _add_pass(inductor, "joint_custom_post_pass", rewrite, key)


def _add_pass(inductor: Any, setting: str, rewrite: Callable[[Any], None], key: str) -> None:
    from torch._inductor.custom_graph_pass import CustomGraphPass

    given = inductor.get_compiler_config()[setting] or ()
    theirs = [given] if callable(given) else list(given)

    class Pass(CustomGraphPass):
        def __call__(self, graph: Any) -> None:
            for run in (*theirs, rewrite):
                run(graph)

        def uuid(self) -> Any:
            keys = [run.uuid() if isinstance(run, CustomGraphPass) else None for run in theirs]
            return (key, *keys) if all(keys) else None

    inductor.config[setting] = Pass()


def introduce_operators(graph: Any) -> None:
    """Registers the graph's custom operators with Inductor in advance, as operators to call unchanged.

    Inductor would do the same on first meeting each one. But torch 2.11 then describes the arguments for a log,
    including every opaque call that led to them, once for each path. After a few dozen of our layers that never ends.
    """
    from torch._inductor import config, lowering
    from torch._library.utils import get_layout_constraint_tag, is_builtin

    for target in {node.target for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload)}:
        if config.implicit_fallbacks and target not in lowering.lowerings and not is_builtin(target):
            layout = lowering.tag_to_layout_constraint(get_layout_constraint_tag(target, with_default=True))
            lowering.make_fallback(target, layout_constraint=layout)


def asks_dynamo_to_restart(error: Exception) -> bool:
    """Whether a backend raised this error to have the frame traced again, and not because something failed."""
    from torch._dynamo.exc import RestartAnalysis, SkipFrame

    return isinstance(error, RestartAnalysis | SkipFrame)


def dynamic_float_name(number: object) -> str | None:
    """Dynamo's name for a float that it has made an input of the graph."""
    return getattr(number.node._expr, "name", None) if isinstance(number, torch.SymFloat) else None


def fix_dynamic_floats(keep: set[str | None]) -> None:
    """Makes Dynamo trace the frame again with its dynamic floats as constants, except for those in `keep`."""
    from torch._dynamo.exc import TensorifyScalarRestartAnalysis
    from torch._dynamo.symbolic_convert import TensorifyState
    from torch.utils._sympy.symbol import SymT, symbol_is_type

    shapes = (context := TracingContext.try_get()) and context.fake_mode and context.fake_mode.shape_env
    names = {str(symbol) for symbol in (shapes.var_to_range if shapes else ()) if symbol_is_type(symbol, SymT.FLOAT)}
    if fixed := names - keep - TensorifyState.force_specializations:
        TensorifyState.force_specializations.update(fixed)
        raise TensorifyScalarRestartAnalysis


def copy_of_graph(graph: Any) -> Any:
    """A copy of a Dynamo graph, whose inputs still say where they came from."""
    twin = copy.deepcopy(graph)
    for node, copied in zip(graph.nodes, twin.nodes, strict=True):
        if hasattr(node, "_dynamo_source"):
            copied._dynamo_source = node._dynamo_source
    return twin


def real_input(placeholder: Any, given: Any) -> Any:
    """Returns the real value that Dynamo saw for an input. Where DDP has split the graph, `given` is a fake tensor."""
    argument = placeholder.meta.get("grapharg")
    return argument.example if argument and isinstance(given, FakeTensor) else given


def copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    torch._foreach_copy_(targets, sources)


def blend_all(olds: list[Tensor], news: list[Tensor], share: float) -> list[Tensor]:
    """Returns `(1 - share) * old + share * new` for each pair of tensors."""
    return list(torch._foreach_add(torch._foreach_mul(olds, 1 - share), torch._foreach_mul(news, share)))


def is_operator(target: object) -> bool:
    """Whether `target` is an operator of `torch.ops`, or an overload of one."""
    return isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket)


def is_view_operator(target: Any) -> bool:
    """Whether the operator's result may share an argument's memory."""
    return target is torch.ops.aten._unsafe_view.default or any(result.alias_info for result in target._schema.returns)


def is_mutating_operator(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable


def allocator(device: torch.device) -> Callable[[Any, Any, torch.dtype], Tensor]:
    """Returns a fast function `(shape, strides, dtype)` that makes an empty tensor.

    Shape and strides must be tuples.
    """

    def allocate(shape: Any, strides: Any, dtype: torch.dtype) -> Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    if device.type != "cuda":
        return _C._dynamo.guards._empty_strided_cpu
    on_current_device, current_device, index = _C._dynamo.guards._empty_strided_cuda, _C._cuda_getDevice, device.index
    return lambda *spec: on_current_device(*spec) if current_device() == index else allocate(*spec)


def inductor_cache_folder() -> Path:
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    return Path(cache_dir())


def inductor_workers() -> Callable[..., Any] | None:
    """Returns the `submit` of Inductor's pool of compile processes, or None without one. The first job starts them."""
    from torch._inductor import async_compile, config

    if config.worker_start_method != "subprocess" or async_compile.get_compile_threads() <= 1:
        return None
    return lambda *job: async_compile.AsyncCompile.process_pool().submit(*job)


def bypass_dispatcher(operator: Any, function: Callable[..., Any]) -> None:
    """Makes Inductor's generated Python code call `function` directly for `operator`, without torch's dispatcher."""
    from torch._inductor.codegen import custom_extern_kernel_codegen as custom

    packet = f"torch.ops.{operator.overloadpacket}"
    operator.overloadpacket.directly = function

    def write(node: Any, writeline: Callable[[str], None]) -> None:
        arguments = ", ".join([*node.codegen_args(), *node.codegen_kwargs()])
        writeline(f"{node.get_name()} = {packet}.directly({arguments})")

    custom.CUSTOM_EXTERN_KERNEL_CODEGEN[f"{packet}.default"] = custom.CustomCodegen(python=write)


def _call_module(module: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return module._call_impl(*arguments, **keywords)


def compile_in_place(module: Any, limit: int, options: dict[str, Any]) -> None:
    """Compiles the module as `module.compile` does, and lets Dynamo compile each function up to `limit` times.

    It also takes torch's own modules, such as `nn.Sequential`, at which Dynamo would not start by itself.
    """
    from torch._dynamo import config

    compiled = torch.compile(_call_module, **options)

    def call(*arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():  # something around it is compiled too
            return module._call_impl(*arguments, **keywords)
        with config.patch(recompile_limit=limit, accumulated_recompile_limit=limit):
            return compiled(module, *arguments, **keywords)

    module._compiled_call_impl = call


def surely_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two shapes are equal for all values of their dynamic sizes. It adds no guard."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return len(first) == len(second) and all(statically_known_true(a == b) for a, b in zip(first, second, strict=True))


def size_hint(size: Any) -> int:
    """A dynamic size as it was in the first call, or 0 if it depends on data. It adds no guard."""
    return size if type(size) is int else int(size.node.hint or 0)


def collective_count() -> int:
    """A number that grows with every collective of `torch.distributed`, and is 0 before the first."""
    count = 0
    for group in list(_distributed._world.pg_map) if _distributed else ():
        with contextlib.suppress(RuntimeError):  # MPI does not count
            count += group._get_sequence_number_for_group()
    return count


def wrapper_subclass(cls: type, like: Tensor) -> Any:
    return Tensor._make_wrapper_subclass(cls, like.shape, like.stride(), dtype=like.dtype, device=like.device)


@cache
def before_data_is_assigned(callback: Callable[[Tensor], None]) -> torch.library.Library:
    """Makes `a.data = b` call `callback(b)`. This is the only use of a tensor that torch hides from its subclass.

    The assignment first asks an operator whether the two tensors are of one kind, and the callback runs before that.
    """
    operator = torch.ops.aten._has_compatible_shallow_copy_type.default

    def kernel(target: Tensor, source: Tensor) -> Any:
        callback(source)
        with _C.DisableTorchFunction():
            return operator.decompose(target, source)

    library = torch.library.Library("aten", "IMPL")  # the cache keeps it, and so the kernel, alive
    for key in ("AutogradCPU", "AutogradCUDA"):  # in inference mode the operator reaches `__torch_dispatch__` instead
        library.impl(operator, kernel, key, allow_override=True)  # two threads may get here at once
    return library


def with_version_counter(make: Callable[..., Made], *arguments: Any) -> Made:
    """Calls `make` so that its new tensors have a version counter, even in inference mode. No gradient is recorded."""
    with _C._InferenceMode(False):
        _C._set_grad_enabled(False)  # leaving the block restores it
        return make(*arguments)


def has_global_forward_hooks(other_than: str) -> bool:
    ignored = int(other_than in global_pre_hooks)
    return bool(_modules._global_forward_hooks or len(global_pre_hooks) > ignored)


def is_sharded(module: nn.Module) -> bool:
    """Whether FSDP manages the module, or it is one of DataParallel's replicas."""
    return bool(vars(module).get("_is_fsdp_managed_module") or vars(module).get("_is_replica"))


def is_torchs_reparametrization(step: object) -> bool:
    """Whether a parametrization or hook is torch's weight norm or pruning, which read nothing but tensors."""
    where = type(step).__module__.removeprefix("torch.nn.utils.")
    return where in ("weight_norm", "prune") or type(step) is nn.utils.parametrizations._WeightNorm


def fuser_methods() -> dict[tuple[type, ...], Callable[..., nn.Module]]:
    """The table in which `fuse_modules` looks classes up. It is empty in a torch without eager quantization."""
    mappings = sys.modules.get("torch.ao.quantization.fuser_method_mappings")
    return getattr(mappings, "_DEFAULT_OP_LIST_TO_FUSER_METHOD", {})


def classes_to_quantize() -> dict[Any, Any]:
    """The qconfigs by class that torch is handing to a model's modules, if it is doing that right now."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "_propagate_qconfig_helper":
        frame = frame.f_back
    return {} if frame is None else frame.f_locals.get("qconfig_dict", {})
