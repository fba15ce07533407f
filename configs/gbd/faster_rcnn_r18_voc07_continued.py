# Two more epochs for a trained `faster_rcnn_r18_voc07`: the control for the drop-in.
_base_ = "faster_rcnn_r18_voc07.py"

load_from = "work_dirs/faster_rcnn_r18_voc07/epoch_4.pth"
train_cfg = dict(max_epochs=2, val_interval=2)
