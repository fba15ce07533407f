_base_ = ["../_base_/models/fast_rcnn_gbd_bninception.py", "../common/ilsvrc_120k.py"]

model = dict(roi_head=dict(bbox_head=dict(num_classes=200)))
