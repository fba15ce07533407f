# GBD at two resolutions for a GPU, which needs no cached features and so can afford random sizes and crops.
_base_ = "faster_rcnn_gbd_dinov2_fine_voc07.py"

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="RandomResize", scale=(416, 320), ratio_range=(0.7, 1.5), keep_ratio=True),
    dict(type="RandomCrop", crop_size=(416, 416), allow_negative_crop=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
# Batches that mix wide and tall pictures mostly have the crop's size, and a GPU plans its kernels anew for each size.
train_dataloader = dict(
    batch_size=16,
    batch_sampler=None,
    persistent_workers=_base_.workers > 0,
    pin_memory=_base_.workers > 0,
    dataset=dict(pipeline=train_pipeline),
)
auto_scale_lr = dict(base_batch_size=16)
default_hooks = dict(feature_cache=dict(max_gb=0))
