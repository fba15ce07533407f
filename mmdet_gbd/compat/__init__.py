"""What works around OpenMMLab's packages: a stand-in for MMCV's extension, and the only patches that we make."""
