_base_ = ["./adamw.py"]

# 300 epochs, of which 5 warm up, then 10 more at the lowest rate.
train_cfg = dict(max_epochs=310)
param_scheduler = dict(warmup=5 / 310, cooldown=10 / 310)
optim_wrapper = dict(type="AmpOptimWrapper", loss_scale="dynamic", optimizer=dict(lr=1e-3))
# 8 GPUs of 128 images make the recipe's batch. With any other total, the rate is scaled.
auto_scale_lr = dict(enable=True, base_batch_size=1024)
