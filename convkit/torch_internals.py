"""torch's private entry points that the library uses: the first place to look when a new torch breaks it.

The getters are bound here once, since the `torch.backends` properties around them cost microseconds a call.
"""

from typing import Any

import torch
from torch._prims_common import suggest_memory_format as suggest_memory_format
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

_C: Any = torch._C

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

# Tensors
has_storage = _C._has_storage


def is_transformed() -> bool:
    """Whether forward-mode AD or a `torch.func` transform is active."""
    return bool(forward_ad._current_level >= 0 or _C._are_functorch_transforms_active())


def current_raw_stream(device_index: int) -> int:
    """The `cudaStream_t` of the device's current stream."""
    return int(_C._cuda_getCurrentRawStream(device_index))
