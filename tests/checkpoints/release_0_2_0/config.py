# A tiny Fast R-CNN with GBD. It has no `_base_`, so that changes to the shipped configs do not reach it.
default_scope = "mmdet"
custom_imports = dict(imports=["mmdet_gbd.all"])

model = dict(
    type="FastRCNN",
    data_preprocessor=dict(type="DetDataPreprocessor", mean=[128, 128, 128], std=[64, 64, 64]),
    backbone=dict(
        type="ResNet", depth=18, base_channels=4, num_stages=1, strides=(1,), dilations=(1,), out_indices=(0,)
    ),
    roi_head=dict(
        type="GBDRoIHead",
        bbox_roi_extractor=dict(
            type="MultiContextRoIExtractor",
            roi_layer=dict(type="RoIAlign", output_size=3),
            out_channels=4,
            featmap_strides=[4],
            paddings=(0.2, 1.7),
        ),
        bbox_head=dict(
            type="GBDBBoxHead",
            in_channels=4,
            roi_feat_size=3,
            block=dict(type="GatedBiDirectionalNeck"),
            tail=dict(type="FCTail", widths=(16,)),
            num_classes=2,
        ),
        screen=dict(channels=2, widths=(8,)),
    ),
    train_cfg=dict(
        rcnn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False),
            sampler=dict(type="RandomSampler", num=8, pos_fraction=0.5, add_gt_as_proposals=True),
            pos_weight=-1,
        )
    ),
    test_cfg=dict(rcnn=dict(score_thr=0.01, nms=dict(type="nms", iou_threshold=0.3), max_per_img=10)),
)

dataset = dict(
    type="GBDCocoDataset",
    data_root="pictures/",
    ann_file="train.json",
    data_prefix=dict(img="train/"),
    metainfo=dict(classes=("rabbit ears", "costume ears")),
    pipeline=[
        dict(type="LoadImageFromFile"),
        dict(type="Resize", scale=(64, 64), keep_ratio=True),
        dict(type="LoadAnnotations", with_bbox=True),
        dict(type="AddProposals"),
        dict(type="PackDetInputs"),
    ],
)
train_dataloader = dict(batch_size=2, sampler=dict(type="DefaultSampler", shuffle=False), dataset=dataset)
test_dataloader = dict(batch_size=1, sampler=dict(type="DefaultSampler", shuffle=False), dataset=dataset)
test_evaluator = dict(type="GBDCocoMetric", ann_file="pictures/train.json")
test_cfg = dict(type="TestLoop")

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=10)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="AdamW", lr=0.01))
param_scheduler = [dict(type="MultiStepLR", milestones=[8])]
default_hooks = dict(checkpoint=dict(type="CheckpointHook", interval=10))
randomness = dict(seed=0)
