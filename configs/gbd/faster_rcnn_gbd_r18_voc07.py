# A narrow GBD-Net that trains on a CPU: the stock model with another RoI head.
_base_ = "faster_rcnn_r18_voc07.py"

model = dict(
    roi_head=dict(
        _delete_=True,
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
    )
)
