"""KAN layers, and what edits them."""

from .fitting import fit_samples
from .layer import CurveLayer, kan_layers
from .linear import KANLinear, set_kan_path
from .network import KAN
from .pruning import edge_importance, prune_edges, prune_nodes
from .refinement import refine, update_grid
from .regularizers import regularization
from .samples import record_inputs

__all__ = [
    "KAN",
    "CurveLayer",
    "KANLinear",
    "edge_importance",
    "fit_samples",
    "kan_layers",
    "prune_edges",
    "prune_nodes",
    "record_inputs",
    "refine",
    "regularization",
    "set_kan_path",
    "update_grid",
]
