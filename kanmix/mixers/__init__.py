"""Mixers: modules from (B, C, H, W) to the same shape, built from a width and a grid size.

A mixer with `any_layout = True` may be given channels-last maps, which are faster on a CPU. The classes
here need no further arguments; those that take their parts as arguments are in `combinators`.
"""

from . import combinators  # noqa: F401
from .attention.channel import ChannelAttention
from .attention.full import Attention
from .attention.linear import LinearAttention
from .attention.near_far import NearFarAttention
from .attention.reduced import ReducedAttention
from .attention.window import WindowAttention
from .convolution.depthwise import DepthwiseConv
from .convolution.focal import FocalModulation
from .convolution.gated import GatedConv
from .convolution.inception import InceptionConv
from .convolution.large_kernel import LargeKernelAttention
from .convolution.reparameterized import RepMixer
from .convolution.separable import SepConv
from .fixed.identity import Identity
from .fixed.pooling import Pooling
from .fixed.random_mixing import RandomMixing
from .fixed.shift import SpatialShift
from .kan.axis import AxisMixer
from .kan.contrast import ContrastConv
from .kan.contrast_kan import ContrastKAN
from .kan.conv import KANConv
from .kan.low_rank import LowRankGlobal
from .kan.multipatch import MultiPatchRBFKAN, MultiPatchRBFKANPlus
from .kan.patch import PatchKAN, PatchMLP
from .mlp import SpatialMLP
from .parts import Activation, GlobalMean, SqueezeExcite
from .spectral import GlobalFilter

__all__ = [
    "Activation",
    "Attention",
    "AxisMixer",
    "ChannelAttention",
    "ContrastConv",
    "ContrastKAN",
    "DepthwiseConv",
    "FocalModulation",
    "GatedConv",
    "GlobalFilter",
    "GlobalMean",
    "Identity",
    "InceptionConv",
    "KANConv",
    "LargeKernelAttention",
    "LinearAttention",
    "LowRankGlobal",
    "MultiPatchRBFKAN",
    "MultiPatchRBFKANPlus",
    "NearFarAttention",
    "PatchKAN",
    "PatchMLP",
    "Pooling",
    "RandomMixing",
    "ReducedAttention",
    "RepMixer",
    "SepConv",
    "SpatialMLP",
    "SpatialShift",
    "SqueezeExcite",
    "WindowAttention",
]
