"""Write a model as one ONNX file: a picture in, detections out."""

import argparse
import io
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from mmdet_gbd.cli._model import add_model_arguments, detector_from
from mmdet_gbd.errors import GBDError

_SCORES = {"coco/bbox_mAP": "box AP", "coco/bbox_mAP_50": "box AP50", "coco/segm_mAP": "mask AP"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, on_any_device=False)
    parser.add_argument("--out", required=True, metavar="FILE.onnx")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument(
        "--given-boxes", action="store_true", help="write only the scoring of boxes that you give, as for Fast R-CNN"
    )
    kind.add_argument("--int8", action="store_true", help="quantise, for a smaller file that is faster on a CPU")
    parser.add_argument(
        "--data", metavar="DIR", help="with --int8: calibrate on this labelled folder, and print AP before and after"
    )


def run(args: argparse.Namespace) -> None:
    if args.data is not None and not args.int8:
        raise GBDError("--data calibrates --int8. To score a file, run: mmdet-gbd test --weights FILE.onnx --data DIR")
    from mmdet_gbd.apis.config import finetune_config, load_config
    from mmdet_gbd.deploy.calibration import calibration_pictures
    from mmdet_gbd.deploy.export import check_export, has_rpn, to_int8, to_onnx
    from mmdet_gbd.outputs import write_output

    check_export(args.out)
    detector = detector_from(args)
    given_boxes = not has_rpn(detector) or args.given_boxes
    if args.int8 and given_boxes:
        raise GBDError(f"{detector.network.name}: --int8 needs a detector with an RPN, and this has none.")
    pictures = []
    if args.data is not None:
        pictures = calibration_pictures(load_config(finetune_config(), data=args.data), detector)

    content, (score, pixels) = to_onnx(detector, given_boxes)
    print(f"In float32, ONNX Runtime is within {score:.1g} of PyTorch's scores and {pixels:.1g} px of its boxes.")
    if args.int8:
        _print_scores("float32", content, args)
        content = to_int8(detector, content, pictures)
        _print_scores("int8", content, args)
    with write_output(args.out) as scratch:
        scratch.write_bytes(content)
    print(f"Wrote {args.out}, which {'scores given boxes' if given_boxes else 'is the whole detector'}.")


def _print_scores(precision: str, content: bytes, args: argparse.Namespace) -> None:
    from mmdet_gbd.apis.runs import evaluate_file

    if args.data is None:
        return
    print(f"Scoring {precision} on the test split of {args.data}", flush=True)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        (path := Path(folder, Path(args.out).name)).write_bytes(content)
        try:
            scores = evaluate_file(path, args.data)
        except GBDError as error:
            raise GBDError(str(error).replace(str(path), args.weights or "The shipped detector")) from error
    print(
        f"{precision}:", ", ".join(f"{name} {100 * scores[key]:.1f}" for key, name in _SCORES.items() if key in scores)
    )
