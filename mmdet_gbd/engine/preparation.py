"""The work on a split's data that comes before its first batch."""

from collections.abc import Sequence

from mmengine.config import Config
from mmengine.logging import MMLogger

from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.datasets import check_config
from mmdet_gbd.datasets.base import class_names
from mmdet_gbd.datasets.fitted import fitted_in, recall_fitted, score_crowds
from mmdet_gbd.datasets.fitting import fit_to_data
from mmdet_gbd.engine.randomness import restoring_generators
from mmdet_gbd.engine.ranks import on_first_rank, wait_for_all_ranks
from mmdet_gbd.proposals import prepare_proposals


def fit_settings(cfg: Config, checkpoint: str | None, training: bool, logger: MMLogger) -> tuple[str, ...]:
    """Give `cfg` the settings of the `checkpoint` that is tested or resumed. Only a new run chooses its own.

    Returns:
        The checkpoint's classes, if it names any.
    """
    meta: dict = {}
    with restoring_generators():
        if checkpoint:
            meta = read_checkpoint(checkpoint).get("meta") or {}
            recall_fitted(cfg, meta, checkpoint)
            if fitted := fitted_in(meta, checkpoint):
                logger.info(f"{checkpoint} was trained with {fitted}.")
        elif training:
            for line in fit_to_data(cfg):
                logger.info(f"fit_to_data: {line}.")
    score_crowds(cfg)
    return class_names(meta.get("dataset_meta") or {})


def prepare_data(cfg: Config, splits: Sequence[str], logger: MMLogger) -> None:
    """Check the splits in one process, and make the proposals that they lack."""
    with restoring_generators():  # A seed must give the same run whether or not the proposals were cached.
        report = on_first_rank(lambda: check_config(cfg, splits))
        logger.info(f"Data:\n{report.table()}")
        prepare_proposals(cfg, splits)
    wait_for_all_ranks()
