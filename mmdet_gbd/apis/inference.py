"""A trained model, from a config and its weights or from an exported file. Only the former loads PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmdet_gbd.deploy.onnx_network import OnnxNetwork, refuse_options
from mmdet_gbd.files import default_weights, is_onnx
from mmdet_gbd.inference.predictor import Network, Predictor

if TYPE_CHECKING:
    from mmengine.config import Config


class Detector(Predictor):
    """A trained model. Call it on a path, or on a uint8 array in BGR order as OpenCV gives.

    Args:
        config: a file, a shipped config's bare name, or a loaded config. By default, the architecture that is in
            `weights`, or the shipped detector's.
        weights: a checkpoint file or URL, which only the shipped detector can go without. It gives the classes.
            An exported `.onnx` detector runs in ONNX Runtime on the CPU, and takes no config, `amp` or `options`.
        device: such as `'cpu'` or `'cuda:1'`. By default a GPU, if there is one.
        amp: mixed precision, where the device has any.
        options: config overrides by dotted key.
        tile: the side of the overlapping tiles that a larger picture is cut into, in its own pixels. True takes the
            model's own size, and 0 or False no tiles. By default, as the model was trained.

    Attributes:
        classes: the class names, in the order of their labels.
        score_thr: the lowest score that a call keeps by default: the model file's, or else 0.3.
        tile: the side of the tiles, or 0.
        model: the MMDetection model, which `inference_detector` accepts. An exported detector has none.
    """

    def __init__(
        self,
        config: "str | Path | Config | None" = None,
        weights: str | Path | None = None,
        device: str | None = None,
        amp: bool = False,
        options: Mapping[str, Any] | None = None,
        tile: int | None = None,
    ) -> None:
        if weights is None and is_onnx(config):
            config, weights = None, str(config)
        network: Network
        if is_onnx(weights):
            refuse_options(weights, device, {"a config": config is not None, "--amp": amp, "--cfg-options": options})
            network = OnnxNetwork(str(weights))
        else:
            network = _torch_network(config, weights, device, amp, options)
        super().__init__(network, tile)


def _torch_network(
    config: "str | Path | Config | None",
    weights: str | Path | None,
    device: str | None,
    amp: bool,
    options: Mapping[str, Any] | None,
) -> Network:
    from mmdet_gbd.apis.config import config_and_weights, load_config
    from mmdet_gbd.checkpoints.loading import load_model
    from mmdet_gbd.engine.devices import choose_device, choose_precision
    from mmdet_gbd.inference.torch_network import TorchNetwork

    chosen_device = choose_device(device)
    precision = choose_precision(chosen_device, amp)
    config, weights = config_and_weights(config, weights)
    cfg = load_config(config, options)
    model = load_model(cfg, default_weights(cfg.filename) if weights is None else weights)
    return TorchNetwork(model, chosen_device, precision)
