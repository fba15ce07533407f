"""Imported first by every package and public call that needs MMDetection."""

from mmdet_gbd.compat.stack import prepare_stack

prepare_stack()
