# MMDetection's own Faster R-CNN at a size that trains on a CPU. The backbone is frozen, so its features are computed
# once and cached.
_base_ = "../common/faster_rcnn_voc07.py"

model = dict(
    data_preprocessor=dict(pad_size_divisor=32),
    backbone=dict(
        type="TimmBackbone",
        model_name="resnet18",
        out_indices=(3, 4),
        frozen=True,
        init_cfg=dict(type="Pretrained", checkpoint="timm://resnet18.a1_in1k"),
    ),
    neck=dict(type="FPN", in_channels=[256, 512], out_channels=128, num_outs=2, norm_cfg=dict(type="BN")),
    rpn_head=dict(anchor_generator=dict(strides=[16, 32], base_sizes=[32, 128], scales=[1, 1.7, 2.9])),
    roi_head=dict(
        type="StandardRoIHead",
        bbox_roi_extractor=dict(
            type="SingleRoIExtractor",
            roi_layer=dict(type="RoIAlign", output_size=7, sampling_ratio=2),
            out_channels=128,
            featmap_strides=[16],
        ),
        bbox_head=dict(
            type="Shared2FCBBoxHead",
            in_channels=128,
            fc_out_channels=512,
            num_classes=20,
            loss_bbox=dict(type="L1Loss"),
        ),
    ),
    train_cfg=dict(rpn_proposal=dict(nms_pre=400, max_per_img=300)),
    test_cfg=dict(rpn=dict(nms_pre=600, max_per_img=300)),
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
    dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
