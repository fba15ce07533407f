_base_ = "mmdet::_base_/default_runtime.py"

custom_imports = dict(imports=["mmdet_gbd.all"])
default_hooks = dict(checkpoint=dict(max_keep_ckpts=3), feature_cache=dict(type="FeatureCacheHook"))
