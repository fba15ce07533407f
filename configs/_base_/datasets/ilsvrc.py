# Section 4.1: train on train and val1, without their images that have no objects, and score on val2.
_base_ = "proposal_pipelines.py"

data_root = "data/ILSVRC/"
_train = dict(
    type="ILSVRCDataset",
    data_root=data_root,
    ann_file="ImageSets/DET/train.txt",
    data_prefix=dict(img="Data/DET/train/", ann="Annotations/DET/train/"),
    filter_cfg=dict(filter_empty_gt=True),
    drop_other_classes=True,
    pipeline=_base_.train_pipeline,
)
_val1 = dict(
    _train, ann_file="ImageSets/DET/val1.txt", data_prefix=dict(img="Data/DET/val/", ann="Annotations/DET/val/")
)
# Many objects in train have no box, so the paper lowers its share. This takes it from about 97% to about a half.
train_dataloader = dict(
    dataset=dict(type="ConcatDataset", datasets=[_train, dict(type="RepeatDataset", times=36, dataset=_val1)])
)
val_dataloader = dict(
    _base_.val_dataloader,
    dataset=dict(_val1, ann_file="ImageSets/DET/val2.txt", test_mode=True, pipeline=_base_.test_pipeline),
)
test_dataloader = val_dataloader
val_evaluator = dict(
    type="ILSVRCMetric",
    blacklist=data_root + "devkit/data/ILSVRC2015_det_validation_blacklist.txt",
    image_list=data_root + "ImageSets/DET/val.txt",
)
test_evaluator = val_evaluator
del _train, _val1
