_base_ = ["./loaders.py"]

data_preprocessor = dict(num_classes=10, mean=[78.0], std=[96.0], to_rgb=False)
resize = dict(type="Resize", scale=(16, 16))
train_pipeline = [resize, dict(type="RandomCrop", crop_size=16, padding=1), dict(type="PackInputs")]
train_dataloader = dict(dataset=dict(type="Digits", split="train", pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(type="Digits", split="val", pipeline=[resize, dict(type="PackInputs")]))
test_dataloader = val_dataloader
