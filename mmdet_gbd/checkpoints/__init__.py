"""Reading, verifying and publishing weights, and the one way to load a model.

Importing this makes MMEngine read checkpoints as we do, without running code.
"""

import mmdet_gbd.compat.ready  # noqa: F401
from mmdet_gbd.checkpoints.reading import read_file, read_url
from mmdet_gbd.compat.checkpoints import replace_readers

replace_readers(read_file, read_url)
