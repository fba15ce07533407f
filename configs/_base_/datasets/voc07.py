_base_ = "proposal_pipelines.py"

data_root = "data/VOCdevkit/"
train_dataloader = dict(
    dataset=dict(
        type="GBDVOCDataset",
        data_root=data_root,
        ann_file="VOC2007/ImageSets/Main/trainval.txt",
        data_prefix=dict(sub_data_root="VOC2007/"),
        filter_cfg=dict(filter_empty_gt=True),
        pipeline=_base_.train_pipeline,
    )
)
val_dataloader = dict(
    _base_.val_dataloader,
    dataset=dict(
        type="GBDVOCDataset",
        data_root=data_root,
        ann_file="VOC2007/ImageSets/Main/test.txt",
        data_prefix=dict(sub_data_root="VOC2007/"),
        test_mode=True,
        pipeline=_base_.test_pipeline,
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="GBDVOCMetric", metric="mAP", eval_mode="11points")
test_evaluator = val_evaluator
