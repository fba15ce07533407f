# Fast R-CNN's loaders: short side 600, long side at most 700, and selective search unless told otherwise.
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="Resize", scale=(700, 600), keep_ratio=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="AddProposals", max_proposals=2000),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(700, 600), keep_ratio=True),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="AddProposals", max_proposals=2000),
    dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
]
# The 12 images of the authors' step, which all the GPUs of a run share.
train_dataloader = dict(
    batch_size=12,
    num_workers=4,
    sampler=dict(type="DefaultSampler", shuffle=True),
    batch_sampler=dict(type="SharedBatchSampler"),
)
val_dataloader = dict(batch_size=1, num_workers=2, sampler=dict(type="DefaultSampler", shuffle=False))
