# One context and no block, and the recipe that every row shares. A trained Faster R-CNN's backbone, neck and RPN are
# frozen, so all rows see the same maps and the same 100 proposals, and only the RoI head is trained, from scratch.
_base_ = "../faster_rcnn_r18_voc07.py"

trunk = "work_dirs/faster_rcnn_r18_voc07/epoch_4.pth"
top_100 = dict(nms_pre=600, max_per_img=100)
model = dict(
    neck=dict(init_cfg=dict(type="Pretrained", checkpoint=trunk, prefix="neck.")),
    rpn_head=dict(init_cfg=dict(type="Pretrained", checkpoint=trunk, prefix="rpn_head.")),
    roi_head=dict(
        _delete_=True,
        type="GBDRoIHead",
        bbox_roi_extractor=dict(
            type="MultiContextRoIExtractor",
            roi_layer=dict(type="RoIAlign", output_size=5),
            in_channels=128,
            out_channels=64,
            featmap_strides=[16],
            paddings=(0.2,),
        ),
        bbox_head=dict(
            type="GBDBBoxHead",
            in_channels=64,
            roi_feat_size=5,
            tail=dict(type="FCTail", widths=(512, 512)),
            num_classes=20,
            loss_bbox=dict(type="L1Loss"),
        ),
    ),
    train_cfg=dict(rpn_proposal=top_100, rcnn=dict(sampler=dict(num=32))),
    test_cfg=dict(rpn=top_100),
)
custom_hooks = [dict(type="TrainOnlyHook", modules=["roi_head"])]
default_hooks = dict(feature_cache=dict(max_gb=40, in_tests=True))

train_cfg = dict(max_epochs=2)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
val_dataloader = test_dataloader = dict(batch_size=4)
val_evaluator = test_evaluator = dict(iou_thrs=[0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95])
