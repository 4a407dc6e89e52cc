# Workers that last keep their random state, and a resumed run would then differ from an unbroken one.
train_dataloader = dict(
    batch_size=64, num_workers=0, persistent_workers=False, sampler=dict(type="DefaultSampler", shuffle=True)
)
val_dataloader = dict(
    batch_size=64, num_workers=0, persistent_workers=False, sampler=dict(type="DefaultSampler", shuffle=False)
)
test_dataloader = val_dataloader
val_evaluator = dict(type="Accuracy", topk=(1, 5))
test_evaluator = val_evaluator
