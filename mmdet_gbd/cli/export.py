"""Write a model as ONNX: a picture and boxes in, scores and refined boxes out."""

import argparse

from mmdet_gbd.cli._model import add_model_arguments, detector_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, on_any_device=False)
    parser.add_argument("--out", required=True, metavar="FILE.onnx")


def run(args: argparse.Namespace) -> None:
    from mmdet_gbd.deploy.export import export_onnx

    scores, pixels = export_onnx(detector_from(args), args.out)
    print(
        f"Wrote {args.out}. ONNX Runtime is within {scores:.1g} of PyTorch's scores and {pixels:.1g} px of its boxes."
    )
