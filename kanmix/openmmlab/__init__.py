"""Datasets, hooks, and every work-around for the OpenMMLab stack."""

from . import dense, kan_training

__all__ = ["dense", "kan_training"]
