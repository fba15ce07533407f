"""models"""

import mmdet_gbd.compat.ready  # noqa: F401
