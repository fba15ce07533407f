# What the Faster R-CNNs that train on a CPU share. Each adds its backbone, neck, anchors, RoI head, numbers of
# proposals and pipelines.
_base_ = ["../_base_/datasets/voc07.py", "../_base_/schedules/adamw_4e.py", "../_base_/default_runtime.py"]

model = dict(
    type="FasterRCNN",
    data_preprocessor=dict(
        type="DetDataPreprocessor", mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True
    ),
    rpn_head=dict(
        type="RPNHead",
        in_channels=128,
        feat_channels=128,
        anchor_generator=dict(type="AnchorGenerator", ratios=[0.5, 1, 2]),
        loss_bbox=dict(type="L1Loss"),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.3),
            sampler=dict(type="RandomSampler", num=256, pos_fraction=0.5, add_gt_as_proposals=False),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rpn_proposal=dict(nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0),
        rcnn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False),
            sampler=dict(type="RandomSampler", num=48, pos_fraction=0.25, add_gt_as_proposals=True),
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(
        rpn=dict(nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0),
        rcnn=dict(score_thr=0.01, nms=dict(type="nms", iou_threshold=0.45), max_per_img=100),
    ),
)

# Workers keep a GPU supplied with images. On a CPU they would only take cores from the network.
workers = 4 if __import__("torch").cuda.is_available() else 0
train_dataloader = dict(batch_size=4, num_workers=workers, batch_sampler=dict(type="AspectRatioBatchSampler"))
val_dataloader = test_dataloader = dict(num_workers=workers)
