# What `train --masks` adds to a detector's `model`. It also sets the channels and the stride, to those of the finest
# level that the box head reads. One mask serves all classes, so the head carries over to new ones.
model = dict(
    roi_head=dict(
        mask_roi_extractor=dict(
            type="SingleRoIExtractor", roi_layer=dict(type="RoIAlign", output_size=14, sampling_ratio=0)
        ),
        mask_head=dict(
            type="FCNMaskHead", num_convs=4, conv_out_channels=64, class_agnostic=True, norm_cfg=dict(type="BN")
        ),
    ),
    train_cfg=dict(rcnn=dict(mask_size=28, mask_regions=8)),
    test_cfg=dict(rcnn=dict(mask_thr_binary=0.5)),
)
