"""Detection and segmentation with mmdet and mmseg."""
