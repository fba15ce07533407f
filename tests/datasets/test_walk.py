from pathlib import Path

import pytest

from mmdet_gbd.datasets.walk import walk_dataset, walk_folders
from mmdet_gbd.inference.inputs import Inputs


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b.jpg", "a.jpg", ".c.jpg", ".git/d.jpg", "photos/e.jpg", "work_dirs/f.jpg", "../outside/g.jpg"):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).touch()
    for link, target in (("photos/loop", ".."), ("same", "photos"), ("linked", "../outside")):
        Path("data", link).symlink_to(target)


def test_a_dataset_has_a_folder_under_each_of_its_names_and_no_output_of_runs():
    found = [(Path(folder).name, files) for folder, files in walk_dataset("data")]
    assert found == [("data", ["a.jpg", "b.jpg"]), ("linked", ["g.jpg"]), ("photos", ["e.jpg"]), ("same", ["e.jpg"])]


def test_detect_takes_each_file_once_and_counts_what_is_hidden():
    inputs = Inputs(["data", "outside"])
    found = [relative.as_posix() for _, relative in inputs]
    assert found == ["a.jpg", "b.jpg", "linked/g.jpg", "photos/e.jpg", "work_dirs/f.jpg"]
    assert (inputs.total, inputs.passed_over, inputs.problems) == (5, {"hidden": 1, "hidden folder": 1}, [])


def test_a_folder_that_cannot_be_listed_is_reported():
    errors = []
    assert list(walk_folders("missing", errors.append)) == [] and [error.filename for error in errors] == ["missing"]
