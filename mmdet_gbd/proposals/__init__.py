"""Region proposals for Fast R-CNN: generators, other tools' files, the store, and the pipeline step."""

import mmdet_gbd.compat.ready  # noqa: F401
from mmdet_gbd.compat.detector_config import watch_detector_configs
from mmdet_gbd.proposals.boxes import MAX_PROPOSALS
from mmdet_gbd.proposals.prepare import apply_source, prepare_for_inference, prepare_proposals
from mmdet_gbd.proposals.search import selective_search
from mmdet_gbd.proposals.store import write_store
from mmdet_gbd.proposals.transform import AddProposals

__all__ = ["MAX_PROPOSALS", "AddProposals", "apply_source", "prepare_proposals", "selective_search", "write_store"]

watch_detector_configs(prepare_for_inference)
