_base_ = "mmdet::_base_/default_runtime.py"

# With this runner MMDetection's own tools/train.py and tools/test.py give the same run as our commands. Under a
# schedule that counts steps, it also saves and logs by step.
runner_type = "GBDRunner"
custom_imports = dict(imports=["mmdet_gbd.all"])
default_hooks = dict(checkpoint=dict(max_keep_ckpts=3), feature_cache=dict(type="FeatureCacheHook"))
