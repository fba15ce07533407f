# Figure 3 of the paper. The screen is ours: `model.test_cfg.rcnn.screen_thr=0` gives the paper's exact network.
_base_ = "fast_rcnn_bninception.py"

model = dict(
    roi_head=dict(
        bbox_roi_extractor=dict(paddings=(-0.2, 0.2, 0.8, 1.7)),
        # Half of a step's regions are recomputed, to make room on an 8 GB card under `--amp`.
        bbox_head=dict(block=dict(type="GatedBiDirectionalNeck"), recompute_if_small=96),
        screen=dict(channels=128, widths=(1024, 1024)),
    )
)
