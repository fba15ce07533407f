"""The drawings that validation and `test --show-dir` make."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import matplotlib
import mmcv
from mmdet.engine.hooks import DetVisualizationHook
from mmdet.registry import HOOKS
from mmdet.structures import DetDataSample
from mmengine.dist import is_main_process
from mmengine.fileio import get
from mmengine.runner import Runner

from mmdet_gbd.datasets.images import read_image
from mmdet_gbd.files import scratch_file
from mmdet_gbd.outputs import check_output, write_output

_PLAIN_TEXT: Any = {"text.parse_math": False}


@HOOKS.register_module()
class WholeDrawingsHook(DetVisualizationHook):
    """`DetVisualizationHook` on the pixels that the model saw. A drawing is whole or absent, and replaces nothing.

    Class names are drawn as they are spelt, where Matplotlib would take `$...$` for a formula.
    """

    def after_val_iter(self, runner: Runner, batch_idx: int, data_batch: Any, outputs: Sequence[DetDataSample]) -> None:
        step = runner.iter + batch_idx
        if self.draw and is_main_process() and step % self.interval == 0:
            self._draw("val_img", outputs[0], step)

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any, outputs: Sequence[DetDataSample]
    ) -> None:
        for sample in outputs if self.draw and is_main_process() else ():
            self._test_index += 1
            if self.test_out_dir is None:
                self._draw("test_img", sample, self._test_index)
                continue
            name = Path(sample.img_path).name
            name += "" if Path(name).suffix.lower() != ".gif" and cv2.haveImageWriter(name) else ".jpg"
            target = Path(runner.work_dir, runner.timestamp, self.test_out_dir, name)
            check_output(target, [sample.img_path])
            # OpenCV takes the format from the name.
            with write_output(target) as scratch, scratch_file(target, ending=target.suffix) as drawn:
                self._draw("test_img", sample, self._test_index, str(drawn))
                drawn.replace(scratch)

    @matplotlib.rc_context(_PLAIN_TEXT)
    def _draw(self, title: str, sample: DetDataSample, step: int, out_file: str | None = None) -> None:
        path = sample.img_path
        local = not self.backend_args and "://" not in path
        pixels = read_image(path) if local else mmcv.imfrombytes(get(path, backend_args=self.backend_args))
        self._visualizer.add_datasample(
            Path(path).name if self.show else title,
            mmcv.bgr2rgb(pixels),
            data_sample=sample,
            show=self.show,
            wait_time=self.wait_time,
            pred_score_thr=self.score_thr,
            out_file=out_file,
            step=step,
        )
