# The shipped detector on a smaller picture. It goes on to learn from more of the transformer's depths and from random
# sizes and crops, with heads that refine their boxes and score them by IoU.
_base_ = "faster_rcnn_gbd_dinov2_voc07.py"

load_from = "mmdet_gbd://faster_rcnn_gbd_dinov2_voc07"
custom_hooks = [dict(type="MoreDepthsHook", out_indices=(7, 11))]
model = dict(
    backbone=dict(out_indices=(3, 7, 9, 11)),
    neck=dict(in_channels=[384] * 4, norm_eval=True),
    rpn_head=dict(
        type="BatchedRPNHead", iou_power=1, reg_decoded_bbox=True, loss_bbox=dict(type="GIoULoss", loss_weight=24)
    ),
    roi_head=dict(
        type="RefiningRoIHead", bbox_head=dict(reg_decoded_bbox=True, loss_bbox=dict(type="GIoULoss", loss_weight=5))
    ),
    train_cfg=dict(
        rpn=dict(assigner=dict(pos_iou_thr=0.5, neg_iou_thr=0.4)), rcnn=dict(sampler=dict(pos_fraction=0.375))
    ),
    test_cfg=dict(
        rpn=dict(nms_pre=150, max_per_img=100),
        rcnn=dict(objectness_power=0.3, nms=dict(iou_threshold=0.45), vote_iou=0.7),
    ),
)

resize = dict(_base_.resize, scale=(434, 322))
crop = dict(type="RandomCrop", crop_type="relative_range", crop_size=(0.75, 0.75), allow_negative_crop=True)
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="RandomApply", transforms=[crop], prob=0.5),
    dict(resize, type="RandomResize", ratio_range=(0.7, 1.2)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
test_pipeline = [resize if step["type"] == "Resize" else step for step in _base_.test_pipeline]
# One picture at a time needs no padding. A step takes four in each of two processes.
train_dataloader = dict(batch_size=1, batch_sampler=None, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
optim_wrapper = dict(optimizer=dict(type="BlockMuon", lr=1e-3, weight_decay=0.05), accumulative_counts=4)

pictures = 10_000  # in each process
train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=pictures, val_interval=pictures)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, by_epoch=False, end=400),
    dict(type="LinearLR", start_factor=1.0, end_factor=0.01, by_epoch=False, begin=pictures // 4, end=pictures),
]
default_hooks = dict(checkpoint=dict(interval=200), feature_cache=dict(max_gb=0))
