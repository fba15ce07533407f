_base_ = "voc07.py"

_voc07 = _base_.train_dataloader.dataset
_voc12 = dict(_voc07, ann_file="VOC2012/ImageSets/Main/trainval.txt", data_prefix=dict(sub_data_root="VOC2012/"))
train_dataloader = dict(
    dataset=dict(_delete_=True, type="ConcatDataset", ignore_keys=["dataset_type"], datasets=[_voc07, _voc12])
)
del _voc07, _voc12
