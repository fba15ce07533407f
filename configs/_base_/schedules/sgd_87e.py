# The paper's optimiser. The authors' release takes 120,000 steps of 12 images, which is 87 epochs of VOC 07+12, and
# drops the rate once, half way through. It does not decay the block, and outside it biases learn twice as fast.
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=87, val_interval=29)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=5e-4, momentum=0.9, weight_decay=5e-4),
    paramwise_cfg=dict(
        bias_lr_mult=2,
        bias_decay_mult=0,
        # The paper's rate is for fine-tuning, and the screen starts from nothing.
        custom_keys={"bbox_head.block": dict(decay_mult=0), "screen": dict(lr_mult=4)},
    ),
)
warmup = dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=500)
param_scheduler = [warmup, dict(type="MultiStepLR", milestones=[44], gamma=0.1)]
auto_scale_lr = dict(enable=False, base_batch_size=12)
