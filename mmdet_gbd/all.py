"""For a config's `custom_imports`: importing this registers every component."""

from mmdet_gbd import register_all

register_all()
