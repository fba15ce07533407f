# A narrow GBD-Net that trains on a CPU. The backbone is frozen, so its features are computed once and cached.
_base_ = ["../_base_/datasets/voc07.py", "../_base_/schedules/adamw_4e.py", "../_base_/default_runtime.py"]

model = dict(
    type="FasterRCNN",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    backbone=dict(
        type="TimmBackbone",
        model_name="resnet18",
        out_indices=(3, 4),
        frozen=True,
        init_cfg=dict(type="Pretrained", checkpoint="timm://resnet18.a1_in1k"),
    ),
    neck=dict(type="FPN", in_channels=[256, 512], out_channels=128, num_outs=2, norm_cfg=dict(type="BN")),
    rpn_head=dict(
        type="RPNHead",
        in_channels=128,
        feat_channels=128,
        anchor_generator=dict(
            type="AnchorGenerator", strides=[16, 32], base_sizes=[32, 128], scales=[1, 1.7, 2.9], ratios=[0.5, 1, 2]
        ),
        loss_bbox=dict(type="L1Loss"),
    ),
    roi_head=dict(
        type="GBDRoIHead",
        bbox_roi_extractor=dict(
            type="MultiContextRoIExtractor",
            roi_layer=dict(type="RoIAlign", output_size=7),
            in_channels=128,
            out_channels=64,
            featmap_strides=[16],
        ),
        bbox_head=dict(
            type="GBDBBoxHead",
            in_channels=64,
            roi_feat_size=7,
            block=dict(type="GatedBiDirectionalNeck", shortcut=0.5),
            tail=dict(type="FCTail", widths=(512, 512)),
            num_classes=20,
            loss_bbox=dict(type="L1Loss"),
        ),
        screen=dict(channels=64, widths=(256, 256)),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.3),
            sampler=dict(type="RandomSampler", num=256, pos_fraction=0.5, add_gt_as_proposals=False),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rpn_proposal=dict(nms_pre=400, max_per_img=300, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0),
        rcnn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False),
            sampler=dict(type="RandomSampler", num=48, pos_fraction=0.25, add_gt_as_proposals=True),
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(
        rpn=dict(nms_pre=600, max_per_img=300, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0),
        rcnn=dict(score_thr=0.01, nms=dict(type="nms", iou_threshold=0.45), max_per_img=100),
    ),
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="Resize", scale=(640, 480), keep_ratio=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(640, 480), keep_ratio=True),
    dict(type="LoadAnnotations", with_bbox=True),
    _base_.test_pipeline[-1],
]
# A GPU would wait for the pictures. On a CPU, workers would only take cores from the network.
workers = 4 if __import__("torch").cuda.is_available() else 0
train_dataloader = dict(
    batch_size=4,
    num_workers=workers,
    batch_sampler=dict(type="AspectRatioBatchSampler"),
    dataset=dict(pipeline=train_pipeline),
)
val_dataloader = dict(num_workers=workers, dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader
