# The same backbone, proposals and schedule with MMDetection's own RoI head: the model that the drop-in upgrades.
_base_ = "faster_rcnn_gbd_r18_voc07.py"

model = dict(
    roi_head=dict(
        _delete_=True,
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
    )
)
