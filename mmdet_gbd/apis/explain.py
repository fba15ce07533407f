"""What the GBD block did for one detection.

K contexts, from the smallest to the largest; S pooled size. Link i joins contexts i and i + 1.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmdet_gbd.apis.inference import Detector, Picture, as_pixels, frame_of, path_of
from mmdet_gbd.datasets.report import abridged
from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.box_scoring import score_regions, unscreened_head
from mmdet_gbd.models import MultiContextRoIExtractor
from mmdet_gbd.models.roi_heads.postprocessing import select_detections, weigh_by_objectness
from mmdet_gbd.models.score_average import proposals_of
from mmdet_gbd.ops.geometry import context_rois
from mmdet_gbd.ops.message_passing import MessagePassing


@dataclass(frozen=True)
class Explanation:
    """Boxes are x1 y1 x2 y2 in the picture's pixels. Scores are the whole head's, for the detection's class.

    A gate's map is its mean over channels, and over blocks if several are stacked. Ungated blocks have None.
    """

    pixels: np.ndarray
    name: str
    label: int
    score: float
    box: np.ndarray  # (4,): the detection
    scales: list[float]  # K: each context's size over the proposal's
    contexts: np.ndarray  # (K, 4), around the proposal that the detection came from
    outward_gates: np.ndarray | None  # (K - 1, S, S): from context i to i + 1
    inward_gates: np.ndarray | None  # (K - 1, S, S): from context i + 1 to i
    cut_scores: list[float]  # K: the score when that context sends nothing
    silent_score: float  # the score when none does

    def __str__(self) -> str:
        rows = [f"{self.name} {self.score:.3f} at x1 y1 x2 y2 = {' '.join(f'{side:.0f}' for side in self.box)}"]
        rows.append("context  gate outward  gate inward  score without its messages")
        for k, (scale, score) in enumerate(zip(self.scales, self.cut_scores, strict=True)):
            gates = _mean_text(self.outward_gates, k), _mean_text(self.inward_gates, k - 1)
            rows.append(f"{f'{scale:g}x':7}  {gates[0]:12}  {gates[1]:11}  {score:.3f} ({score - self.score:+.3f})")
        rows.append(f"{'all':36}{self.silent_score:.3f} ({self.silent_score - self.score:+.3f})")
        return "\n".join(rows)


def _mean_text(gates: np.ndarray | None, link: int) -> str:
    return f"{gates[link].mean():.2f}" if gates is not None and 0 <= link < len(gates) else "-"


def explain(detector: Detector, picture: Picture, rank: int = 1, name: str | None = None) -> Explanation:
    """Explain the picture's `rank`-th best detection, counted among those of the class `name` if that is given."""
    head = unscreened_head(detector.model, "explain")
    passes, paddings = _find_block(head, detector.model.cfg.filename)
    if name is not None and name not in detector.classes:
        raise GBDError(f"The model has no class {name!r}. It has {abridged(detector.classes)}.")
    pixels = as_pixels(picture)
    with detector.running():
        image, sample = detector.prepare(pixels, path_of(picture))
        scale, corner = frame_of(sample, detector.device)
        feats = detector.model.extract_feat(image)
        (proposals,) = proposals_of(detector.model, feats, [sample])

        def score(some: InstanceData) -> tuple[Tensor, Tensor]:
            scores, boxes = score_regions(head, feats, some.bboxes.float(), corner)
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

        def score_without(senders: Iterable[int]) -> float:
            with _hooked(_messages_from(passes, senders), lambda _, __, sent: torch.zeros_like(sent)):
                return float(score(proposal)[0][0, label])

        opened: dict[nn.Module, list[Tensor]] = defaultdict(list)
        gates = [gate for one in passes for way in (one.outward, one.inward) for gate in way.gate or ()]
        with _hooked(gates, lambda gate, _, logits: opened[gate].append(logits.float().sigmoid().mean(dim=(0, 1)))):
            scores, boxes = score(proposal)

        def gate_maps(chains: Iterable[Any]) -> np.ndarray:
            return np.mean([[opened[gate][0].cpu().numpy() for gate in chain] for chain in chains], axis=0)

        return Explanation(
            pixels=pixels,
            name=detector.classes[label],
            label=label,
            score=float(scores[0, label]),
            box=(boxes[0, label] / scale).cpu().numpy(),
            scales=[1 + padding for padding in paddings],
            contexts=context_rois(nn.functional.pad(proposal.bboxes / scale, (1, 0)), paddings)[0, :, 1:].cpu().numpy(),
            outward_gates=gate_maps(one.outward.gate for one in passes) if gates else None,
            inward_gates=gate_maps(one.inward.gate for one in passes)[::-1] if gates else None,
            cut_scores=[score_without([k]) for k in range(len(paddings))],
            silent_score=score_without(range(len(paddings))),
        )


def _find_block(head: nn.Module, config: str) -> tuple[list[MessagePassing], tuple[float, ...]]:
    """The head's message passing, and the paddings of the contexts that it works on."""
    passes = [one for one in head.modules() if isinstance(one, MessagePassing)]
    if not passes or not passes[0].outward.messages or not passes[0].outward.message:
        raise GBDError(f"{config}: the model passes no messages between contexts, so there is nothing to explain.")
    for module in head.modules():
        if isinstance(module, MultiContextRoIExtractor) and module.num_contexts == len(passes[0].outward.own):
            return passes, module.paddings
    raise GBDError(f"{config}: explain needs contexts that come from a MultiContextRoIExtractor.")


def _messages_from(passes: Iterable[MessagePassing], senders: Iterable[int]) -> Iterator[nn.Module]:
    """The convolutions whose output those contexts send, in either direction."""
    senders = set(senders)
    for one in passes:
        last = len(one.outward.message)
        yield from (message for link, message in enumerate(one.outward.message) if link in senders)
        yield from (message for link, message in enumerate(one.inward.message) if last - link in senders)


@contextmanager
def _hooked(modules: Iterable[nn.Module], hook: Callable[..., Tensor | None]) -> Iterator[None]:
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(hook))
        yield
