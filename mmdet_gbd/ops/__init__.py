"""Plain PyTorch, with no MMDetection: geometry, pooling and message passing. `cpu` has the fast paths."""
