# The paper's optimiser. The authors' release takes 120,000 steps, which is 14 epochs of VOC 07+12; it drops the rate
# once, half way through, and does not decay the block.
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=14, val_interval=7)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=5e-4, momentum=0.9, weight_decay=5e-4),
    # The paper's rate is for fine-tuning, and the screen starts from nothing.
    paramwise_cfg=dict(custom_keys={"bbox_head.block": dict(decay_mult=0), "screen": dict(lr_mult=4)}),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=500),
    dict(type="MultiStepLR", milestones=[7], gamma=0.1),
]
auto_scale_lr = dict(enable=False, base_batch_size=2)
