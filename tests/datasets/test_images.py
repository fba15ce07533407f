import struct
import zlib

import numpy as np
import pytest
from mmcv.transforms import LoadImageFromFile
from PIL import Image

from mmdet_gbd import GBDError
from mmdet_gbd.datasets.images import read_header, read_image


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.jpg", "RGB"), ("a.jpg", "CMYK"), ("a.jpg", "L"), ("é b.png", "RGBA"), ("a.png", "L"), ("a.bmp", "RGB")],
)
def test_every_kind_loads_as_bgr_as_in_training(files, tmp_path, name, mode):
    path = files.picture(tmp_path / name, mode)
    pixels = read_image(path)
    assert pixels.shape == (48, 64, 3)
    np.testing.assert_allclose(pixels[0, 0], (124, 124, 124) if mode == "L" else (50, 100, 200), atol=4)
    np.testing.assert_array_equal(pixels, LoadImageFromFile()({"img_path": str(path)})["img"])


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_header_gives_the_size_as_loaded(files, tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path = files.picture(tmp_path / f"a.{suffix}", exif=exif)
    height, width = read_image(path).shape[:2]
    assert read_header(path) == (width, height, width == 48)
    assert suffix != "jpg" or (width == 48) == (orientation > 4)


def test_bytes_after_the_picture_are_harmless(files, tmp_path):
    path = files.picture(tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes() + b"a phone's video clip")
    assert read_header(path) == (64, 48, False)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda b: b"", "not a readable"), (lambda b: b"<html>", "not a readable"), (lambda b: b[:-40], "truncated")],
)
def test_unreadable(files, tmp_path, suffix, damage, cause):
    path = files.picture(tmp_path / f"a.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(GBDError, match=rf"a\.{suffix}: .*{cause}"):
        read_header(path)


@pytest.mark.parametrize("side", [12_500, 100_000])
def test_too_large_is_refused_from_the_header(files, tmp_path, side):
    path = files.picture(tmp_path / "a.png")
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(GBDError, match="150 megapixels"):
        read_image(path)
