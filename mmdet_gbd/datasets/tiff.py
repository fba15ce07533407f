"""TIFF, whose sample types, planes and pages neither OpenCV nor Pillow reads in full."""

from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import tifffile

_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)


class Tiff:
    """A file's one picture. Previews and masks may follow it; other pages raise `ValueError`."""

    def __init__(self, file: BinaryIO) -> None:
        pages: Any = tifffile.TiffFile(file, name="picture").pages
        page = self._page = pages[0]
        if page.imagedepth > 1 or not all(map(self._is_accessory, islice(pages, 1, None))):
            raise ValueError(f"it has {max(len(pages), page.imagedepth)} pages. Save each as a file of its own")
        self.size: tuple[int, int] = page.imagewidth, page.imagelength
        self.orientation = int(page.tags.valueof("Orientation", 1))
        self.deep = page.bitspersample > 8 or page.sampleformat != tifffile.SAMPLEFORMAT.UINT
        self.has_alpha = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHA
        bands = page.samplesperpixel - self.has_alpha
        if bands == 2 or bands > 4:
            raise ValueError(f"it has {bands} bands. Save the one or three that matter as a grey or colour picture")

    def _is_accessory(self, page: Any) -> bool:
        small = 2 * page.imagewidth <= self._page.imagewidth and 2 * page.imagelength <= self._page.imagelength
        return small or page.is_reduced or page.is_mask

    @property
    def needs_opencv(self) -> bool:
        """Whether it is compressed, as by LZW, in a way for which tifffile has no decoder of its own."""
        page = self._page
        if page.compression in tifffile.TIFF.DECOMPRESSORS and page.predictor < 3 and page.bitspersample % 8 == 0:
            return False
        if page.samplesperpixel > 1 and page.planarconfig == tifffile.PLANARCONFIG.SEPARATE:
            raise ValueError("its colours are compressed plane by plane. Save it interleaved, or uncompressed")
        return True

    def samples(self) -> np.ndarray:
        """(H, W, C) as stored, in OpenCV's order of channels."""
        page = self._page
        values = np.atleast_3d(page.asarray())
        if page.axes.startswith("S"):
            values = np.moveaxis(values, 0, 2)
        return values[..., [2, 1, 0, *range(3, values.shape[2])]] if values.shape[2] >= 3 else values

    def interpret(self, values: np.ndarray) -> np.ndarray:
        """Samples as grey or BGR, in which more is brighter, and any alpha."""
        kind, values = self._page.photometric, np.atleast_3d(values)
        if kind == tifffile.PHOTOMETRIC.MINISWHITE:
            values[..., 0] = -values[..., 0] if values.dtype.kind == "f" else ~values[..., 0]
        elif kind not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB):
            raise ValueError(f"it has {self._page.bitspersample} bits a channel, but is neither grey nor RGB")
        return values if self.has_alpha else values[..., :3]
