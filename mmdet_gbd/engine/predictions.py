"""The file of predictions that `test --out` writes."""

from pathlib import Path
from typing import Any

import mmengine
from mmdet.evaluation import DumpDetResults
from mmengine.config import Config
from mmengine.evaluator import Evaluator

from mmdet_gbd.datasets.configs import leaf_datasets
from mmdet_gbd.errors import GBDError
from mmdet_gbd.outputs import check_output, write_output


def check_predictions_file(out: str, cfg: Config) -> None:
    """Refuse an `out` that is not a pickle, or is one of the pickles that the test reads."""
    if not out.endswith((".pkl", ".pickle")):
        raise GBDError(f"{out}: the predictions file must end in .pkl.")
    datasets = [dataset for dataset in leaf_datasets(cfg, "test") if dataset.get("proposal_file")]
    proposal_files = [Path(one.get("data_root") or "", one["proposal_file"]) for one in datasets]
    check_output(out, [cfg.get("load_from") or "", *proposal_files])


def protect_predictions(evaluator: Evaluator, cfg: Config) -> None:
    """Put `DumpPredictions` in the place of each `DumpDetResults`, which writes over whatever has its file's name."""
    for index, metric in enumerate(evaluator.metrics):
        if type(metric) is DumpDetResults:
            check_predictions_file(metric.out_file_path, cfg)
            evaluator.metrics[index] = DumpPredictions(metric.out_file_path, metric.collect_device, metric.collect_dir)


class DumpPredictions(DumpDetResults):
    """Its file is whole or absent, and an earlier one is kept."""

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        with write_output(self.out_file_path) as scratch, scratch.open("wb") as file:
            mmengine.dump(results, file, file_format="pkl")
        mmengine.print_log(f"Wrote {self.out_file_path}.", "current")
        return {}
