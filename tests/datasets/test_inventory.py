import pytest

from mmdet_gbd.datasets import inventory


@pytest.fixture
def decoded(monkeypatch, tmp_path):
    """The paths that have been decoded."""
    monkeypatch.setenv("GBD_CACHE", str(tmp_path / "cache"))
    paths, read = [], inventory.read_image
    monkeypatch.setattr(inventory, "read_image", lambda path: paths.append(path) or read(path))
    return paths


def test_only_a_changed_picture_is_decoded_again(files, tmp_path, decoded):
    paths = [str(files.picture(tmp_path / name)) for name in ("a.jpg", "b.jpg")]
    first = inventory.inspect_pictures(paths)
    assert inventory.inspect_pictures(paths) == first and sorted(decoded) == paths
    files.picture(tmp_path / "b.jpg", size=(20, 10))
    assert inventory.inspect_pictures(paths)[0][paths[1]][:2] == (20, 10) and decoded[2:] == paths[1:]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-5], lambda b: b[:24] + bytes(8) + b[32:]])
def test_a_damaged_cache_is_made_again(files, tmp_path, decoded, damage):
    paths = [str(files.picture(tmp_path / "a.jpg"))]
    first = inventory.inspect_pictures(paths)
    (entry,) = (tmp_path / "cache/pictures").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert inventory.inspect_pictures(paths) == inventory.inspect_pictures(paths) == first and len(decoded) == 2


def test_a_cache_that_cannot_be_written_is_done_without(files, tmp_path, decoded):
    (tmp_path / "cache").touch()
    path = str(files.picture(tmp_path / "a.jpg"))
    assert inventory.inspect_pictures([path])[0][path][:2] == (64, 48)
