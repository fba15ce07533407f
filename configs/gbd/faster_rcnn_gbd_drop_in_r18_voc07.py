# The drop-in, on a backbone small enough to measure its gain on a CPU.
_base_ = "faster_rcnn_r18_voc07_continued.py"

model = dict(roi_head=dict(type="GBDStandardRoIHead"))
