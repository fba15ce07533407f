# GBD at two resolutions, and the recipe that every `fine_*.py` shares. Give it a folder, and as `load_from` the model
# that `train --data` made of that folder. All of that model is frozen but the box head, which is trained from scratch.
_base_ = "../../common/finetune.py"

model = dict(
    neck=dict(dropout=0.0),
    rpn_head=dict(type="RPNHead"),  # Its proposals can be cached.
)
custom_hooks = [dict(type="FineStreamHook"), dict(type="TrainOnlyHook", modules=["roi_head.bbox_head"], afresh=True)]

train_pipeline = [*_base_.train_pipeline[:2], *_base_.views[0], _base_.train_pipeline[-1]]
train_dataloader = dict(batch_size=4, dataset=dict(pipeline=train_pipeline))
min_epoch_images = 800
train_cfg = dict(_delete_=True, type="EpochBasedTrainLoop", max_epochs=4, val_interval=4)
optim_wrapper = dict(_delete_=True, type="OptimWrapper", optimizer=_base_.optim_wrapper.optimizer)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, by_epoch=False, end=100),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, convert_to_iter_based=True),
]
default_hooks = dict(
    checkpoint=dict(by_epoch=True, interval=1, max_keep_ckpts=1, save_param_scheduler=True),
    feature_cache=dict(in_tests=True),
)
log_processor = dict(by_epoch=True)
