# The demo's baseline: a tiny Fast R-CNN for the generated data of `make demo`. Its backbone is one convolution, which
# sees only 7 pixels, so the head knows nothing of a box's surroundings.
_base_ = "../gbd/fast_rcnn_bninception_coco.py"

model = dict(
    data_preprocessor=dict(mean=[128, 128, 128], std=[64, 64, 64]),
    backbone=dict(_delete_=True, type="TimmBackbone", model_name="resnet18", out_indices=(0,)),
    roi_head=dict(
        bbox_roi_extractor=dict(
            roi_layer=dict(type="RoIAlign", output_size=7), in_channels=64, out_channels=16, featmap_strides=[2]
        ),
        bbox_head=dict(
            in_channels=16,
            roi_feat_size=7,
            tail=dict(_delete_=True, type="FCTail", widths=(128,)),
            dropout=0.0,
            num_classes=2,
        ),
    ),
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="AddProposals", max_proposals=200),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(128, 128), keep_ratio=True),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="AddProposals", max_proposals=200),
    dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
]
data = dict(data_root="work_dirs/demo/data/", metainfo=dict(classes=("rabbit ears", "costume ears")))
train_dataloader = dict(
    batch_size=4,
    num_workers=0,
    dataset=dict(data, ann_file="train.json", data_prefix=dict(img="train/"), pipeline=train_pipeline),
)
val_dataloader = dict(
    num_workers=0, dataset=dict(data, ann_file="val.json", data_prefix=dict(img="val/"), pipeline=test_pipeline)
)
test_dataloader = val_dataloader
val_evaluator = dict(ann_file="work_dirs/demo/data/val.json")
test_evaluator = val_evaluator

train_cfg = dict(max_epochs=4, val_interval=4)
optim_wrapper = dict(_delete_=True, type="OptimWrapper", optimizer=dict(type="AdamW", lr=2e-3))
param_scheduler = [dict(type="CosineAnnealingLR", convert_to_iter_based=True)]
auto_scale_lr = dict(base_batch_size=4)
randomness = dict(seed=0)
default_hooks = dict(visualization=dict(score_thr=0.3))  # Without context it is never sure of the class.
