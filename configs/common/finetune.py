# What `mmdet-gbd train --data DIR` runs. With --weights, that file's model and pipelines take the place of these.
_base_ = "../gbd/faster_rcnn_gbd_dinov2_fine_voc07.py"

# The detector at two resolutions has every layer of the shipped one. Only its fine level starts afresh.
load_from = "mmdet_gbd://faster_rcnn_gbd_dinov2_voc07"
custom_hooks = [dict(type="FineStreamHook")]
model = dict(
    backbone=dict(fine=dict(_delete_=True, model_name="resnet18", out_indices=(1, 2), frozen=True)),
    # Counted in tokens, the last three are the shipped detector's.
    rpn_head=dict(anchor_generator=dict(base_sizes=[12, 32, 91, 229])),
    # Regions take much of a step's time, so there are few, and half of them are objects.
    train_cfg=dict(rcnn=dict(sampler=dict(num=32, pos_fraction=0.5))),
    test_cfg=dict(rcnn=dict(passes=2, screen_thr=0.2)),
)

resize = dict(_base_.resize, scale=(512, 384))
# A large folder gets only the first view, which is quicker to read and to learn from.
views = [[dict(resize, scale=(448, 336))], [resize, _base_.mirror]]
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="RandomChoice", transforms=views),
    dict(type="PackDetInputs"),
]
test_pipeline = [resize if step["type"] == "Resize" else step for step in _base_.test_pipeline]
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

fit_to_data = dict()
min_epoch_images = 0
train_cfg = dict(_delete_=True, type="FineTuneLoop")
param_scheduler = None
optim_wrapper = dict(type="AmpOptimWrapper", loss_scale="dynamic")
val_cfg = dict(fp16=True)
val_evaluator = test_evaluator = dict(_delete_=True, type="GBDCocoMetric", metric="bbox")
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=200, max_keep_ckpts=2, save_param_scheduler=False))
log_processor = dict(by_epoch=False)
