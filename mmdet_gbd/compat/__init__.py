"""All that exists only because the pinned OpenMMLab releases predate today's PyTorch and packaging."""
