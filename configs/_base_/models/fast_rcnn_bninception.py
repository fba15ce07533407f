# The paper's baseline, "BN+FRCN": one context and no block.
model = dict(
    type="FastRCNN",
    init_cfg=dict(type="BackboneWeightsInHead"),
    data_preprocessor=dict(type="DetDataPreprocessor", mean=[104, 117, 128], std=[1, 1, 1], pad_size_divisor=32),
    backbone=dict(
        type="BNInception", last="4d", init_cfg=dict(type="Pretrained", checkpoint="open-mmlab://bninception_caffe")
    ),
    roi_head=dict(
        type="GBDRoIHead",
        bbox_roi_extractor=dict(
            type="MultiContextRoIExtractor",
            roi_layer=dict(type="RoIPool", output_size=14),
            out_channels=608,
            featmap_strides=[16],
            paddings=(0.2,),
        ),
        bbox_head=dict(
            type="GBDBBoxHead",
            in_channels=608,
            roi_feat_size=14,
            tail=dict(type="BNInception", first="4e", last="5b"),
            dropout=0.4,
            num_classes=80,
        ),
    ),
    train_cfg=dict(
        rcnn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False),
            # With 12 images a step, the paper's 192 regions.
            sampler=dict(type="RandomSampler", num=16, pos_fraction=0.25, add_gt_as_proposals=True),
            pos_weight=-1,
        )
    ),
    test_cfg=dict(rcnn=dict(score_thr=0.01, nms=dict(type="nms", iou_threshold=0.3), max_per_img=100)),
)
