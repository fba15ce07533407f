import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from mmcv.transforms import LoadImageFromFile
from PIL import Image, ImageOps

from mmdet_gbd import GBDError
from mmdet_gbd.datasets.images import read_header, read_image

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)).resize((64, 48))
BGR = np.asarray(PHOTO)[..., ::-1]


def exif_of(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def as_stock(path):
    return LoadImageFromFile()({"img_path": str(path)})["img"]


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("jpg", mode) for mode in ("RGB", "CMYK", "L")]
    + [("png", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")]
    + [("tif", mode) for mode in ("RGB", "RGBA", "L", "P", "CMYK", "1")]
    + [(suffix, "RGB") for suffix in ("bmp", "webp", "jp2", "ppm")],
)
def test_ordinary_pictures_have_the_stock_loaders_pixels(tmp_path, suffix, mode):
    PHOTO.convert(mode).save(path := tmp_path / f"é b.{suffix}")
    pixels = read_image(path)
    assert pixels.flags.c_contiguous and pixels.flags.writeable
    np.testing.assert_array_equal(pixels, as_stock(path), strict=True)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_upright(tmp_path, suffix, orientation):
    PHOTO.save(path := tmp_path / f"a.{suffix}", exif=exif_of(orientation))
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes()))))[..., ::-1]
    np.testing.assert_allclose(read_image(path), expected, atol=1)
    assert read_header(path) == ((48, 64, True) if orientation > 4 else (64, 48, False))
    assert suffix == "tif" or read_image(path, upright=False).shape == (48, 64, 3)


@pytest.mark.parametrize("orientation", [1, 6])
def test_heic(tmp_path, orientation):
    heif = pillow_heif.from_pillow(PHOTO)
    heif.add_from_pillow(PHOTO.resize((32, 32)))
    heif.save(path := tmp_path / "a.HEIC", quality=-1, chroma=444, exif=exif_of(orientation).tobytes())
    expected = np.rot90(BGR, -1) if orientation == 6 else BGR
    np.testing.assert_allclose(read_image(path), expected, atol=4)
    assert read_header(path)[:2] == expected.shape[1::-1]


def write_deep(path, values, **options):
    if path.suffix == ".tif":
        tifffile.imwrite(path, values, photometric="rgb" if values.ndim == 3 else "minisblack", **options)
    else:  # OpenCV compresses a .tiff by LZW.
        cv2.imwrite(str(path), values[..., ::-1] if values.ndim == 3 else values)
    return path


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize(
    ("suffix", "dtype", "white"),
    [
        *((suffix, "u2", white) for suffix in ("png", "tif", "tiff", "pnm") for white in (1023, 4095, 65535)),
        *(("tif", dtype, 1) for dtype in ("f2", "f4", "f8")),
        ("tif", "f4", 255),
        ("tif", "i4", 16383),
    ],
)
def test_deep_pictures_look_as_their_eight_bit_versions(tmp_path, suffix, dtype, white, colour):
    rgb = np.asarray(PHOTO if colour else PHOTO.convert("L"))
    path = write_deep(tmp_path / f"a.{suffix}", (rgb / 255 * white).astype(dtype))
    np.testing.assert_allclose(read_image(path), BGR if colour else np.dstack([rgb] * 3), atol=1)


@pytest.mark.parametrize(
    ("name", "dtype", "ground", "warmth", "fill"),
    [
        ("a.png", "u2", 29_315, 300, 0),  # Hundredths of a kelvin
        ("a.png", "u2", 800, 700, 65_535),
        ("a.tif", "i2", -1000, 200, -32_768),
        ("a.tif", "f4", 20.5, 3, np.nan),
        ("a.tiff", "f4", 0.001, 0.002, -3e38),
        ("a.tif", "u4", 3e9, 1000, 0),
    ],
)
def test_a_narrow_range_is_stretched_despite_borders_and_hot_pixels(tmp_path, name, dtype, ground, warmth, fill):
    values = ground + np.random.default_rng(0).uniform(0, warmth / 10, (48, 64))
    values[10:20, 10:20] += warmth
    values[:, -4:], values[40, 40] = fill, ground + 20 * warmth
    pixels = read_image(write_deep(tmp_path / name, values.astype(dtype)))
    assert pixels[10:20, 10:20].min() > 200 and pixels[25:35, :50].max() < 50


def test_deep_tiffs_in_planes_turned_or_inverted(tmp_path):
    deep, path = np.asarray(PHOTO).astype("u2") * 257, tmp_path / "a.tif"
    write_deep(path, deep.transpose(2, 0, 1), planarconfig="separate", extratags=[(274, "H", 1, 6)])
    np.testing.assert_array_equal(read_image(path), np.rot90(BGR, -1))
    tifffile.imwrite(path, deep[..., 1], photometric="miniswhite")
    np.testing.assert_array_equal(read_image(path)[..., 1], 255 - BGR[..., 1])


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("kind", ["RGBA.png", "LA.png", "P.png", "RGBA.webp", "RGBA.tif", "RGBA.gif", "16.png"])
def test_a_drawing_stands_out_from_a_transparent_ground(tmp_path, kind, ink):
    drawing = np.full((48, 64, 4), ink, np.uint8)
    drawing[..., 3] = 0
    drawing[10:20, 10:30, 3] = 255
    path, mode = tmp_path / kind, kind.partition(".")[0]
    if mode == "16":
        cv2.imwrite(str(path), drawing.astype("u2") * 257)
    else:
        Image.fromarray(drawing).convert(mode).save(path, lossless=True)
    np.testing.assert_array_equal(read_image(path), np.where(drawing[..., [3, 3, 3]], ink, 255 - ink))


def test_a_grey_that_stands_for_transparent(tmp_path):
    Image.fromarray(np.uint8([[0, 1]])).save(path := tmp_path / "a.png", transparency=0)
    assert read_image(path)[0, :, 0].tolist() == [255, 1]


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp", "avif"])
@pytest.mark.parametrize("read", [read_header, read_image])
def test_several_pages_or_frames_are_refused(tmp_path, suffix, read):
    PHOTO.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=[PHOTO.rotate(90), PHOTO.rotate(180)])
    with pytest.raises(GBDError, match=rf"a\.{suffix}: .*it has 3 (pages|frames)"):
        read(path)


@pytest.mark.parametrize("kind", ["TIFF", "MPO"])
def test_a_preview_or_depth_map_is_no_page(tmp_path, kind):
    PHOTO.save(tmp_path / "one", kind)
    PHOTO.save(tmp_path / "two", kind, save_all=True, append_images=[PHOTO.resize((16, 12))])
    np.testing.assert_array_equal(read_image(tmp_path / "two"), read_image(tmp_path / "one"))


def test_many_bands_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((48, 64, 6), "u2"), photometric="minisblack", planarconfig="contig")
    with pytest.raises(GBDError, match="it has 6 bands"):
        read_image(tmp_path / "a.tif")


@pytest.fixture
def jpeg(tmp_path):
    PHOTO.resize((320, 240)).save(path := tmp_path / "a.jpg", quality=90)
    return path


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:5000] + bytes(2048) + b[7048:],
        lambda b: b[:5000] + b[5512:],
        lambda b: b[:5000] + b[4000:],
        lambda b: b[:5000] + b"\xff\x42 another file's bytes" + b[5024:],
        lambda b: b[:-24],
        lambda b: b[:5000] + b[-2:],
        lambda b: b[:5000] + bytes(10 * len(b)) + b[-2:],
    ],
)
def test_a_jpeg_that_is_damaged_inside(jpeg, damage):
    jpeg.write_bytes(damage(jpeg.read_bytes()))
    with pytest.raises(GBDError, match=r"a\.jpg: .*damaged inside"):
        read_image(jpeg)


@pytest.mark.parametrize(
    "quirk",
    [
        lambda b: b + b"a phone's video clip",
        lambda b: b[:-2],
        lambda b: b.replace(b"JFIF\0\x01", b"JFIF\0\x02", 1),
        lambda b: b[:-2] + b"a webcam's" + b[-2:],
        lambda b: b[:-2] + bytes(300) + b[-2:],
        lambda b: b.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
        lambda b: b.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00", 1),
        lambda b: b[:2] + b"\xff\xe1\x00\x0cExif\0\0II*\0" + b[2:],
    ],
)
def test_a_jpegs_harmless_quirks(jpeg, quirk):
    clean, content = read_image(jpeg), jpeg.read_bytes()
    assert quirk(content) != content
    jpeg.write_bytes(quirk(content))
    np.testing.assert_array_equal(read_image(jpeg), clean)


def test_a_jpeg_with_unusual_subsampling(tmp_path):
    Image.new("RGB", (16, 16), (128, 128, 128)).save(path := tmp_path / "a.jpg", optimize=True, subsampling=0)
    # Its blocks are all alike, so the header can regroup them: here one chroma channel is finer than the luma.
    content = path.read_bytes().replace(b"\x01\x11\x00\x02\x11", b"\x01\x11\x00\x02\x22", 1)
    assert content != path.read_bytes()
    path.write_bytes(content)
    np.testing.assert_array_equal(read_image(path), np.full((16, 16, 3), 128))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "GIF", "WEBP", "BMP", "AVIF"])
@given(place=st.floats(0, 1), junk=st.binary(max_size=8), cut=st.integers(0, 40))
def test_any_damage_gives_a_picture_or_one_line(tmp_path_factory, kind, place, junk, cut):
    PHOTO.save(path := tmp_path_factory.getbasetemp() / "damaged", kind)
    content = path.read_bytes()
    start = int(place**4 * len(content))
    path.write_bytes(content[:start] + junk + content[start + cut :])
    try:
        pixels = read_image(path)
    except GBDError as error:
        assert str(error).startswith(f"{path}: ") and "\n" not in str(error)
    else:
        assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda b: b"", "not a readable"), (lambda b: b"<html>", "not a readable"), (lambda b: b[:-40], "truncated")],
)
def test_unreadable(files, tmp_path, suffix, damage, cause):
    PHOTO.save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(GBDError, match=rf"a\.{suffix}: .*{cause}"):
        read_image(path)


@pytest.mark.parametrize("side", [12_500, 100_000])
def test_too_large_is_refused_from_the_header(files, tmp_path, side):
    path = files.picture(tmp_path / "a.png")
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(GBDError, match="150 megapixels"):
        read_image(path)
