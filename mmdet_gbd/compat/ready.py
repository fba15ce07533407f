"""Imported first by every package that needs MMDetection."""

from mmdet_gbd.compat.stack import prepare_stack

prepare_stack()
