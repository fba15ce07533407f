"""What the GBD block did for one detection."""

import mmdet_gbd.compat.ready  # noqa: F401

# isort: split
from collections.abc import Collection

import torch.nn.functional as F
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_gbd.datasets.report import abridged
from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.block_probes import find_message_passing, gate_maps, messages_cut, recorded_gates
from mmdet_gbd.inference.box_scoring import score_regions, unscreened_head
from mmdet_gbd.inference.pictures import PathOrPixels, path_of
from mmdet_gbd.inference.predictor import Predictor
from mmdet_gbd.inference.results import Explanation
from mmdet_gbd.inference.torch_network import input_frame
from mmdet_gbd.models.roi_heads.postprocessing import select_detections, weigh_by_objectness
from mmdet_gbd.models.score_average import proposals_of
from mmdet_gbd.ops.geometry import context_rois


def explain(detector: Predictor, picture: PathOrPixels, rank: int = 1, name: str | None = None) -> Explanation:
    """Explain the picture's `rank`-th best detection, counted among those of the class `name` if that is given."""
    network = detector.in_pytorch("explain")
    head = unscreened_head(network.model, "explain")
    passes, paddings = find_message_passing(head, network.name)
    if name is not None and name not in detector.classes:
        raise GBDError(f"The model has no class {name!r}. It has {abridged(detector.classes)}.")
    pixels = detector.untiled_pixels(picture)
    with network.running():
        image, sample = network.prepare(pixels, path_of(picture))
        scale, size = input_frame(sample, network.device)
        feats = network.model.extract_feat(image)
        (proposals,) = proposals_of(network.model, feats, [sample])

        def score(some: InstanceData) -> tuple[Tensor, Tensor]:
            scores, boxes = score_regions(head, feats, some.bboxes.float(), size)
            return weigh_by_objectness(scores, some.get("scores"), head.test_cfg), boxes

        found = select_detections(*score(proposals), head.test_cfg)
        pairs = zip(found.regions.tolist(), found.labels.tolist(), strict=True)
        ranked = [(row, label) for row, label in pairs if name in (None, detector.classes[label])]
        if not 1 <= rank <= len(ranked):
            raise GBDError(
                f"{path_of(picture) or 'The picture'}: the model finds {len(ranked)} detections"
                f"{f' of {name}' if name else ''}, so there is none of rank {rank}. The best has rank 1."
            )
        row, label = ranked[rank - 1]
        proposal = proposals[row]

        def score_without(senders: Collection[int]) -> float:
            with messages_cut(passes, senders):
                return float(score(proposal)[0][0, label])

        with recorded_gates(passes) as gates:
            scores, boxes = score(proposal)
        outward, inward = gate_maps(passes, gates)
        return Explanation(
            pixels=pixels,
            name=detector.classes[label],
            label=label,
            score=float(scores[0, label]),
            box=(boxes[0, label] / scale).cpu().numpy(),
            scales=[1 + padding for padding in paddings],
            contexts=context_rois(F.pad(proposal.bboxes / scale, (1, 0)), paddings)[0, :, 1:].cpu().numpy(),
            outward_gates=outward,
            inward_gates=inward,
            cut_scores=[score_without([k]) for k in range(len(paddings))],
            silent_score=score_without(range(len(paddings))),
        )
