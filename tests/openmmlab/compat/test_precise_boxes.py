import pytest
import torch
from mmengine.config import ConfigDict
from mmengine.registry import MODELS, DefaultScope

from kanmix.openmmlab.compat.precise_boxes import keep_boxes_precise

pytest.importorskip("mmdet")


def built(**config):
    with DefaultScope.overwrite_default_scope("mmdet"):
        keep_boxes_precise(module := MODELS.build(config))
    return module


def test_a_region_is_pooled_where_it_lies_in_bfloat16():
    layer = dict(type="RoIAlign", output_size=1, sampling_ratio=0)
    extractor = built(type="SingleRoIExtractor", roi_layer=layer, out_channels=1, featmap_strides=[1])
    maps = torch.zeros(1, 1, 8, 1200, dtype=torch.bfloat16)
    maps[..., 1100:1108] = 1
    with torch.autocast("cpu", torch.bfloat16):
        assert extractor((maps,), torch.tensor([[0.0, 1100, 0, 1108, 8]])).item() == 1


def test_proposals_start_from_exact_anchors_in_bfloat16():
    anchors = dict(type="AnchorGenerator", scales=[1], ratios=[1.0], strides=[4])
    head = built(type="RPNHead", in_channels=1, feat_channels=1, anchor_generator=anchors)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    options = ConfigDict(
        nms_pre=-1, max_per_img=400, min_bbox_size=0, nms=dict(type="nms", iou_threshold=0.7)
    )
    with torch.autocast("cpu", torch.bfloat16):
        outputs = head((torch.zeros(1, 1, 1, 300),))
        (found,) = head.predict_by_feat(*outputs, batch_img_metas=[dict(img_shape=(4, 1200))], cfg=options)
    assert sorted(found.bboxes[:, 2].tolist()) == list(range(2, 1200, 4))
