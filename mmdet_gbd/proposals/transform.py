"""The pipeline step that gives an image its proposals."""

import functools
from collections.abc import Mapping
from typing import Any

from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from mmengine.structures import InstanceData

from mmdet_gbd.errors import GBDError
from mmdet_gbd.proposals import tracking
from mmdet_gbd.proposals.boxes import MAX_PROPOSALS, rank_scores, ranked_boxes
from mmdet_gbd.proposals.source import ProposalSource, Settings


@TRANSFORMS.register_module()
class AddProposals(BaseTransform):
    """Fetch an image's proposals and move them as the image has been moved. It goes last before `PackDetInputs`.

    `results["proposals"]`, in the original image's pixels, is used where there is one. A mapping of `bboxes` and
    `scores` (a dataset's `proposal_file`) is treated like stored proposals: clipped, rid of empty boxes, and cut to the
    best. A bare (N, 4) array is a caller's own boxes, which are clipped and come out row for row.

    Args:
        max_proposals: how many of the best to keep, or None for all.
        source: where other images' proposals come from, with the keys of a config's `proposals` entry, which
            `apply_source` copies here. The default is selective search.
        tracked: set by `apply_source`, once it has made the pipeline's transforms record their moves. Without it,
            only resizes and flips are followed, and other moves are refused.
    """

    def __init__(
        self, max_proposals: int | None = 2000, source: Mapping[str, Any] | None = None, tracked: bool = False
    ) -> None:
        if max_proposals is not None and not 1 <= max_proposals <= MAX_PROPOSALS:
            raise GBDError(f"AddProposals: max_proposals is {max_proposals}; expected 1 to {MAX_PROPOSALS:,}, or None.")
        Settings.parse(source)
        self.max_proposals = max_proposals
        self.source = dict(source or {})
        self.tracked = tracked

    @functools.cached_property
    def _opened(self) -> ProposalSource:
        return ProposalSource(self.source)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as a spawned worker's, maps the store again instead of receiving its contents."""
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    def transform(self, results: dict) -> dict:
        if "proposals_scores" in results:
            raise GBDError("The pipeline loads proposals twice. Keep one AddProposals, and no LoadProposals.")
        tracking.check_moves_recorded(results, self.tracked)
        given, origin = results.get("proposals"), str(results.get("img_path") or "The image")
        own_boxes = given is not None and not isinstance(given, Mapping | InstanceData)
        if given is None:
            image = results.get(tracking.ORIGINAL_IMAGE, results.get("img_path"))
            if image is None:
                raise GBDError("AddProposals needs LoadImageFromFile, or KeepOriginalImage after the loader of arrays.")
            boxes = self._opened.boxes(image)
        elif own_boxes:
            boxes = ranked_boxes(given, origin=origin)
        else:
            boxes = ranked_boxes(given["bboxes"], given.get("scores"), origin=origin)

        boxes = tracking.follow_image(boxes, results)
        if not own_boxes:
            boxes = boxes[(boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])][: self.max_proposals]
        results.update(proposals=boxes, proposals_scores=rank_scores(len(boxes)))
        return tracking.forbid_moves(results, self.tracked)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(max_proposals={self.max_proposals}, source={self.source})"
