"""From stored values to what a screen shows: 8 bits a channel, on an opaque ground."""

import math

import numpy as np

_FULL_SCALES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_STRETCHED = (16, 239)  # Leaves room for the few values beyond the quantiles, which may be the objects.
_SAMPLE_PIXELS = 1_000_000


def to_bgr8(stored: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8, BGR, from (H, W) or (H, W, C) of any type: grey, grey and alpha, BGR or BGRA."""
    stored = np.atleast_3d(stored)
    has_alpha = stored.shape[2] in (2, 4)
    colour = stored[..., :-1] if has_alpha else stored
    if colour.dtype != np.uint8:
        colour = _to_eight_bits(colour)
    if has_alpha:
        colour = _flatten_alpha(colour, stored[..., -1:])
    if colour.shape[2] == 3 and colour.flags.c_contiguous:
        return colour
    return np.stack([colour[..., channel % colour.shape[2]] for channel in range(3)], axis=2)


def _to_eight_bits(values: np.ndarray) -> np.ndarray:
    black, white = _black_and_white(values)
    with np.errstate(over="ignore"):
        scaled = np.subtract(values, black, dtype=np.result_type(values, np.float32))
        scaled *= 255 / (white - black)
    return np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)


def _black_and_white(values: np.ndarray) -> tuple[float, float]:
    """The values to show as 0 and 255: a usual scale if the picture fills a quarter of it, else the picture's own."""
    step = math.ceil(math.sqrt(values.shape[0] * values.shape[1] / _SAMPLE_PIXELS))
    sample = values[::step, ::step].astype(np.float64).ravel()
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        raise ValueError("none of its values is a finite number")
    least, most = float(sample.min()), float(sample.max())
    if values.dtype == np.uint16 and most and not (sample % 257).any():  # An 8-bit picture, saved with 16.
        return 0, 65535
    # The two extremes are often no measurements: a border's fill, a code for "no data", dead or saturated pixels.
    inner = sample[(sample > least) & (sample < most)]
    low, high = np.quantile(inner, (0.001, 0.999)).tolist() if inner.size else (least, least)
    if low == high:
        low, high = least, most
    scales = (1, *_FULL_SCALES) if values.dtype.kind == "f" else _FULL_SCALES
    full = next((scale for scale in scales if most <= scale), None)
    if full and least >= 0 and (high - low >= full / 4 or low == high):
        return 0, full
    level = (high - low or 1) / (_STRETCHED[1] - _STRETCHED[0])
    return low - _STRETCHED[0] * level, low + (255 - _STRETCHED[0]) * level


def _flatten_alpha(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Lay a picture on white; or on black, if what it shows is itself nearly white."""
    opaque = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
    if alpha.min() >= opaque or not alpha.any():  # Some writers leave the channel at zero.
        return colour
    cover = (alpha / np.float32(opaque)).clip(0, 1)
    shown = colour * cover
    ground = 0 if shown.mean(dtype=float) > 0.8 * 255 * cover.mean(dtype=float) else 255
    shown += ground * (1 - cover)
    return shown.round(out=shown).astype(np.uint8)
