"""What can be done with a trained model: SVMs, SVD, test-time augmentation and averaging."""

import mmdet_gbd.compat.ready  # noqa: F401
