_base_ = [
    "../_base_/models/fast_rcnn_bninception.py",
    "../_base_/datasets/coco.py",
    "../_base_/schedules/sgd_12e.py",
    "../_base_/default_runtime.py",
]
