"""Detection and segmentation with mmdet and mmseg, neither of which is imported until it is needed."""

from . import balanced_loss, mmcv_ops
from .predict import predict_to_files
from .user_data import use_data

mmcv_ops.install_where_absent()

__all__ = ["balanced_loss", "predict_to_files", "use_data"]
