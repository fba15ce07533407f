_base_ = [
    "../_base_/models/fast_rcnn_gbd_bninception.py",
    "../_base_/datasets/voc0712.py",
    "../_base_/schedules/sgd_87e.py",
    "../_base_/default_runtime.py",
]

model = dict(roi_head=dict(bbox_head=dict(num_classes=20)))
