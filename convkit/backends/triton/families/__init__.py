"""The kernel families. To add one, write its kernel and its `Config`, and list it here."""

from .banded import Banded, BandedGradient
from .depthwise import Depthwise
from .family import Config
from .gemm import Gemm
from .gradient import Gradient
from .grouped import Grouped, GroupedGradient
from .halo import Halo
from .halo_gradient import HaloGradient
from .hopper import Hopper
from .overlap import Overlap
from .pointwise import Pointwise
from .rolling import Rolling, RollingGradient
from .strips import Strips
from .toeplitz import Toeplitz

FAMILIES: tuple[type[Config], ...] = (
    Banded,
    Rolling,
    Toeplitz,
    Strips,
    Depthwise,
    Grouped,
    Overlap,
    Gemm,
    Hopper,
    Halo,
    Pointwise,
    BandedGradient,
    RollingGradient,
    GroupedGradient,
    HaloGradient,
    Gradient,
)
