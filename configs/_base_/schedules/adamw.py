optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05),
    # No decay for norms, biases, layer scales (flat), or a basis's centres and widths.
    paramwise_cfg=dict(
        norm_decay_mult=0.0,
        bias_decay_mult=0.0,
        flat_decay_mult=0.0,
        custom_keys={".basis.": dict(decay_mult=0.0)},
    ),
)
param_scheduler = dict(type="WarmupCosineLR", by_epoch=False, warmup=0.1, eta_min=1e-5)
train_cfg = dict(by_epoch=True, max_epochs=30, val_interval=1)
val_cfg = dict()
test_cfg = dict()
auto_scale_lr = dict(base_batch_size=64)
