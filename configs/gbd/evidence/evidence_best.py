# The variant that scored best on val: gates, the maximum of the two directions, and a shortcut.
_base_ = "evidence_gbd.py"

model = dict(roi_head=dict(bbox_head=dict(block=dict(merge="max", shortcut=0.5))))
