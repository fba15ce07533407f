# Faster R-CNN on a frozen DINOv2-small, with one context and no block: the shipped detector's baseline.
_base_ = "../common/faster_rcnn_voc07.py"

model = dict(
    data_preprocessor=dict(pad_size_divisor=14),
    backbone=dict(
        type="TimmBackbone",
        model_name="vit_small_patch14_dinov2",
        out_indices=(7, 11),
        frozen=True,
        init_cfg=dict(type="Pretrained", checkpoint="timm://vit_small_patch14_dinov2.lvd142m"),
        dynamic_img_size=True,
    ),
    neck=dict(type="TokenPyramid", in_channels=[384, 384], out_channels=128, dropout=0.1),
    rpn_head=dict(
        anchor_generator=dict(strides=[14, 28, 56], base_sizes=[28, 80, 200], scales=[1, 1.42, 2]),
        # At MMDetection's weights, the RPN's losses are too small to shape the neck.
        loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=True, loss_weight=4),
        loss_bbox=dict(loss_weight=8),
    ),
    roi_head=dict(
        type="GBDRoIHead",
        bbox_roi_extractor=dict(
            type="MultiContextRoIExtractor",
            roi_layer=dict(type="RoIAlign", output_size=5),
            out_channels=128,
            featmap_strides=[14],
            paddings=(0.2,),
        ),
        bbox_head=dict(
            type="GBDBBoxHead",
            in_channels=128,
            roi_feat_size=5,
            tail=dict(type="FCTail", widths=(512, 512)),
            num_classes=20,
            reg_class_agnostic=True,
            loss_bbox=dict(type="L1Loss", loss_weight=0.5),
        ),
    ),
    train_cfg=dict(
        rpn=dict(assigner=dict(pos_iou_thr=0.6)),
        rpn_proposal=dict(nms_pre=300, max_per_img=200),
        rcnn=dict(sampler=dict(num=64)),
    ),
    test_cfg=dict(
        rpn=dict(nms_pre=300, max_per_img=200),
        rcnn=dict(objectness_power=0.6, nms=dict(iou_threshold=0.4), vote_iou=0.65),
    ),
)

resize = dict(type="Resize", scale=(560, 420), keep_ratio=True)
# Two views of each image, so that both can be cached: as it is tested, and smaller and mirrored.
views = [[resize], [dict(resize, scale=(448, 336)), dict(type="RandomFlip", prob=1.0)]]
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="RandomChoice", transforms=views),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    resize,
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline, use_ignored=True))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
train_cfg = dict(max_epochs=10, val_interval=10)
optim_wrapper = dict(optimizer=dict(lr=1e-3, weight_decay=0.1))
default_hooks = dict(feature_cache=dict(max_gb=40))
