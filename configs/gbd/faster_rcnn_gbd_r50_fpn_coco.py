# Pass a trained stock model as `load_from`; without one, it trains from ImageNet like its base.
_base_ = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"

runner_type = "GBDRunner"
custom_imports = dict(imports=["mmdet_gbd.all"])
model = dict(roi_head=dict(type="GBDStandardRoIHead"))
