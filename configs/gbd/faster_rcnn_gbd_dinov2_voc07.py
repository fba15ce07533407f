# The shipped detector: Faster R-CNN with GBD on a frozen DINOv2-small.
_base_ = "faster_rcnn_gbd_r18_voc07.py"

model = dict(
    data_preprocessor=dict(pad_size_divisor=14),
    backbone=dict(
        model_name="vit_small_patch14_dinov2",
        out_indices=(7, 11),
        dynamic_img_size=True,
        init_cfg=dict(checkpoint="timm://vit_small_patch14_dinov2.lvd142m"),
    ),
    neck=dict(_delete_=True, type="TokenPyramid", in_channels=[384, 384], out_channels=128),
    rpn_head=dict(anchor_generator=dict(strides=[14, 28], base_sizes=[24, 128])),
    roi_head=dict(bbox_roi_extractor=dict(featmap_strides=[14])),
)

resize = dict(type="Resize", scale=(560, 420), keep_ratio=True)
# Two views of each image, so that both can be cached: as it is tested, and smaller and mirrored.
views = [[resize], [dict(resize, scale=(448, 336)), dict(type="RandomFlip", prob=1.0)]]
train_pipeline = [*_base_.train_pipeline[:2], dict(type="RandomChoice", transforms=views), dict(type="PackDetInputs")]
test_pipeline = [_base_.test_pipeline[0], resize, *_base_.test_pipeline[2:]]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader
default_hooks = dict(feature_cache=dict(max_gb=40))
