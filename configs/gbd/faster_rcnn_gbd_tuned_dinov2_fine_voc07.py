# GBD at two resolutions, with a transformer that learns too.
_base_ = "faster_rcnn_gbd_augmented_dinov2_fine_voc07.py"

model = dict(backbone=dict(frozen=False, update_rank=32, drop_path_rate=0.1))
train_dataloader = dict(batch_size=32)
auto_scale_lr = dict(base_batch_size=32)
train_cfg = dict(max_epochs=30, val_interval=30)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(update_=dict(lr_mult=0.3))))
