# The shipped detector, taught a fine level, with a transformer that adapts to its smaller picture.
_base_ = "faster_rcnn_gbd_fused_dinov2_fine_voc07.py"

load_from = "mmdet_gbd://faster_rcnn_gbd_dinov2_voc07"
custom_hooks = [dict(type="FineStreamHook")]
model = dict(
    backbone=dict(
        frozen=False, update_rank=16, fine=dict(_delete_=True, model_name="resnet18", out_indices=(1, 2), frozen=True)
    ),
    # Counted in tokens, the last three are those of the starting weights.
    rpn_head=dict(anchor_generator=dict(base_sizes=[12, 32, 91, 229])),
    train_cfg=dict(rcnn=dict(sampler=dict(num=48, pos_fraction=0.375))),
    test_cfg=dict(rcnn=dict(passes=2, screen_thr=0.1)),
)

resize = dict(_base_.resize, scale=(448, 336))
crop = dict(type="RandomCrop", crop_type="relative_range", crop_size=(0.75, 0.75), allow_negative_crop=True)
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="RandomApply", transforms=[crop], prob=0.5),
    resize,
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
test_pipeline = [resize if step["type"] == "Resize" else step for step in _base_.test_pipeline]
# For each of two processes
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

steps = 1800
train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=steps, val_interval=steps)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, by_epoch=False, end=100),
    dict(type="LinearLR", start_factor=1.0, end_factor=0.01, by_epoch=False, begin=steps // 3, end=steps),
]
optim_wrapper = dict(optimizer=dict(lr=5e-4), paramwise_cfg=dict(custom_keys=dict(update_=dict(lr_mult=0.6))))
default_hooks = dict(checkpoint=dict(interval=100))
