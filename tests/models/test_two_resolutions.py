import pytest
import torch
from mmdet.models import RPNHead
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.errors import GBDError
from mmdet_gbd.models import GBDRoIHead, MultiContextRoIExtractor

STRIDES = (8, 16, 32, 64)
POOLING = {"type": "RoIAlign", "output_size": 3}
BOXES = torch.tensor([[4.0, 6, 40, 50], [50, 10, 70, 30], [20, 20, 90, 60]])
ROIS = torch.cat([torch.tensor([[0.0], [1], [0]]), BOXES], dim=1)


@pytest.fixture
def settings():
    torch.manual_seed(0)
    model = load_config("faster_rcnn_gbd_dinov2_fine_voc07").model
    model.backbone.update(depth=1, out_indices=(0,), img_size=56)
    model.neck.in_channels = [384]
    model.roi_head.bbox_head.tail.widths = model.roi_head.screen.widths = (16,)
    model.rpn_head.update(train_cfg=model.train_cfg.rpn, test_cfg=model.test_cfg.rpn)
    model.roi_head.update(train_cfg=model.train_cfg.rcnn, test_cfg=model.test_cfg.rcnn)
    return model


def levels():
    return [torch.randn(2, 128, 64 // stride, 128 // stride) for stride in STRIDES]


def images(*counts):
    return [
        DetDataSample(
            metainfo={"img_shape": (64, 128), "pad_shape": (64, 128)},
            gt_instances=InstanceData(bboxes=BOXES[:count], labels=torch.zeros(count, dtype=torch.long)),
        )
        for count in counts
    ]


def proposals(*counts):
    return [InstanceData(bboxes=torch.cat([BOXES + 2, BOXES + 30])[:count]) for count in counts]


def test_the_levels_have_their_strides_and_only_the_fine_stream_learns(settings):
    backbone, neck = MODELS.build(settings.backbone).train(), MODELS.build(settings.neck)
    maps = neck(backbone(torch.randn(2, 3, 48, 80)))
    assert [level.shape[1:] for level in maps] == [(128, -(-48 // stride), -(-80 // stride)) for stride in STRIDES]
    maps[0].square().sum().backward()
    learning = [name for name, weight in backbone.named_parameters() if weight.grad is not None]
    assert learning and all(name.startswith("fine.model.layer2.") for name in learning)
    assert backbone.fine.model.layer2.training and not backbone.model.training
    assert not backbone.eval().fine.model.layer2.training
    with pytest.raises(GBDError, match="multiples of 16, got 70x48"):
        backbone(torch.randn(1, 3, 48, 70))


def test_both_streams_start_from_their_own_files(settings, tmp_path):
    wanted = MODELS.build(settings.backbone)
    for name, stream in (("tokens", wanted), ("fine", wanted.fine)):
        torch.save(stream.model.state_dict(), tmp_path / f"{name}.pth")
    settings.backbone.init_cfg.checkpoint = str(tmp_path / "tokens.pth")
    settings.backbone.fine_checkpoint = str(tmp_path / "fine.pth")
    backbone = MODELS.build(settings.backbone)
    backbone.init_weights()
    torch.testing.assert_close(backbone.state_dict(), wanted.state_dict())


@pytest.mark.parametrize("sources", [(0, 0, 1), (1, 0, 1), (0, 0, 0)])
def test_each_context_is_pooled_from_its_source(sources):
    torch.manual_seed(0)
    maps, paddings = levels(), (-0.2, 0.2, 0.8)
    extractor = MultiContextRoIExtractor(POOLING, 128, STRIDES[:2], paddings, sources=sources)
    alone = [
        MultiContextRoIExtractor(POOLING, 128, [STRIDES[source]], [padding])([maps[source]], ROIS)
        for source, padding in zip(sources, paddings, strict=True)
    ]
    torch.testing.assert_close(extractor(maps, ROIS), torch.cat(alone, dim=1))
    assert extractor(maps, ROIS[:0]).shape == (0, 3, 128, 3, 3)


@pytest.mark.parametrize("sources", [(0,), (0, 2), (-1, 0)])
def test_sources_that_do_not_fit_are_refused(sources):
    with pytest.raises(GBDError, match="expected sources from 0 to 1, one for each of the 2 paddings"):
        MultiContextRoIExtractor(POOLING, 8, STRIDES[:2], (0.2, 0.8), sources=sources)


@pytest.mark.parametrize("counts", [(3, 1), (2, 0), (0, 0)])
def test_the_rpn_gives_mmdetections_losses_gradients_and_proposals(settings, counts):
    settings.rpn_head.train_cfg.sampler.num = 10_000  # All anchors, so that chance plays no part.
    maps = [level.requires_grad_() for level in levels()]
    head, inputs = MODELS.build(settings.rpn_head), (maps, images(*counts), settings.train_cfg.rpn_proposal)
    (losses, found), (stock_losses, stock) = head.loss_and_predict(*inputs), RPNHead.loss_and_predict(head, *inputs)
    # MMDetection divides by one anchor more for each image that has no positive.
    summed = {name: sum(values) for name, values in stock_losses.items()}
    torch.testing.assert_close(losses, summed, rtol=1e-5 if all(counts) else 1e-3, atol=0)
    gradients = (torch.autograd.grad(sum(some.values()), [*maps, *head.parameters()]) for some in (losses, summed))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-6)
    for own, expected in zip(found, stock, strict=True):
        torch.testing.assert_close((own.bboxes, own.scores), (expected.bboxes, expected.scores))


def test_objectness_is_taught_to_be_the_iou_of_its_proposal(settings):
    settings.rpn_head.iou_power = 2
    settings.rpn_head.anchor_generator.update(strides=[64], base_sizes=[64], ratios=[1], scales=[1], center_offset=0.5)
    settings.rpn_head.loss_cls.loss_weight = 1
    head = MODELS.build(settings.rpn_head)
    for weight in head.parameters():
        torch.nn.init.zeros_(weight)
    (image,) = images(1)
    image.gt_instances.bboxes = torch.tensor([[0.0, 0, 48, 64]])
    head.loss_and_predict([torch.zeros(1, 128, 1, 1)], [image])[0]["loss_rpn_cls"].backward()
    assert 0.5 - head.rpn_cls.bias.grad.item() == pytest.approx(0.75**2)


def test_the_rpn_learns_in_mixed_precision(settings):
    head = MODELS.build(settings.rpn_head)
    with torch.autocast("cpu", torch.bfloat16):
        losses, _ = head.loss_and_predict(levels(), images(3, 1))
    sum(losses.values()).backward()
    assert all(weight.grad.any() for weight in head.parameters())


@pytest.mark.parametrize("decoded", [True, False])
def test_without_its_additions_the_roi_head_has_the_usual_losses(settings, decoded):
    settings.roi_head.update(cascade=False, iou_power=0)
    if not decoded:
        settings.roi_head.bbox_head.update(reg_decoded_bbox=False, loss_bbox={"type": "L1Loss"})
    head, inputs = MODELS.build(settings.roi_head), (levels(), proposals(6, 2), images(3, 1))
    losses, usual = head.loss(*inputs), GBDRoIHead.loss(head, *inputs)
    torch.testing.assert_close(losses, {name: value for name, value in usual.items() if "loss" in name})


@pytest.mark.parametrize(("objects", "regions"), [((3, 0), (6, 0)), ((0, 0), (6, 2)), ((0, 0), (0, 0))])
def test_every_weight_has_a_finite_gradient(settings, objects, regions):
    head = MODELS.build(settings.roi_head)
    with torch.autocast("cpu", torch.bfloat16):
        losses = head.loss(levels(), proposals(*regions), images(*objects))
    sum(losses.values()).backward()
    assert all(weight.grad.isfinite().all() for weight in head.parameters())


def test_a_score_is_taught_to_be_the_iou_of_its_box(settings):
    settings.roi_head.update(iou_power=2, train_cfg=settings.train_cfg.rcnn)
    settings.roi_head.train_cfg.sampler.add_gt_as_proposals = False
    head = MODELS.build(settings.roi_head)
    for layer in (head.screen.head.fc_reg, head.bbox_head.fc_reg, head.bbox_head.fc_cls):
        for weight in layer.parameters():
            torch.nn.init.zeros_(weight)
    three_quarters = [InstanceData(bboxes=torch.tensor([[4.0, 6, 31, 50]]))]
    head.loss(levels(), three_quarters, images(1))["loss_cls"].backward()
    target = 1 / 21 - head.bbox_head.fc_cls.bias.grad
    assert target[[0, -1]].tolist() == pytest.approx([0.75**2, 1 - 0.75**2], abs=1e-5)


@pytest.mark.parametrize(("cascade", "passes", "widths"), [(True, 1, 0.3), (True, 2, 0.5), (False, 1, 0.2)])
@pytest.mark.parametrize("threshold", [0, 0.05])
def test_the_moves_add_up(settings, cascade, passes, widths, threshold):
    settings.roi_head.cascade = cascade
    settings.roi_head.test_cfg.update(passes=passes, screen_thr=threshold)
    head = MODELS.build(settings.roi_head).eval()
    with torch.no_grad():
        for layer, shift in ((head.screen.head.fc_reg, 1), (head.bbox_head.fc_reg, 2)):
            layer.weight.zero_()
            layer.bias.copy_(torch.tensor([shift, 0, 0, 0]))
        deltas = head._bbox_forward(levels(), torch.cat([ROIS, torch.zeros(1, 5)]))["bbox_pred"]
    assert deltas.isfinite().all()
    expected = BOXES + widths * (BOXES[:, 2:3] - BOXES[:, :1]) * torch.tensor([1, 0, 1, 0])
    torch.testing.assert_close(head.bbox_head.bbox_coder.decode(BOXES, deltas[:3]), expected)


def test_the_roi_head_needs_a_screen(settings):
    with pytest.raises(GBDError, match="expected a screen"):
        MODELS.build({**settings.roi_head, "screen": None})
