"""Detection and segmentation with mmdet and mmseg."""

from . import mmcv_ops

mmcv_ops.install_where_absent()
