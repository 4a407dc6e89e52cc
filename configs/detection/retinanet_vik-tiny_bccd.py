_base_ = ["retinanet_vik-plus-tiny_boxes.py"]

classes = ("RBC", "WBC", "Platelets")
model = dict(backbone=dict(arch=dict(preset="tiny")), bbox_head=dict(num_classes=len(classes)))

# A blood cell has no left or right, and no top.
*steps, pack = _base_.train_pipeline
train_pipeline = [
    *steps,
    dict(type="RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"]),
    pack,
]

bccd = dict(_delete_=True, type="CocoFile", data_root="data/bccd/", metainfo=dict(classes=classes))
train_dataloader = dict(
    dataset=dict(
        **bccd, ann_file="annotations/train.json", data_prefix=dict(img="train"), pipeline=train_pipeline
    )
)
val_dataloader = dict(
    dataset=dict(
        **bccd,
        ann_file="annotations/val.json",
        data_prefix=dict(img="val"),
        test_mode=True,
        pipeline=_base_.test_pipeline,
    )
)
test_dataloader = val_dataloader
