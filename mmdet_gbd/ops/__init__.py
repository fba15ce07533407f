"""Plain PyTorch, with no MMDetection: context geometry, pooling and fast convolution."""
