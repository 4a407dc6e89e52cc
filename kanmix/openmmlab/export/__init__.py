"""OpenMMLab's models and test pipelines, as graphs that `kanmix.exporting` can write."""

from ...exporting.writing import export_model

__all__ = ["export_model"]
