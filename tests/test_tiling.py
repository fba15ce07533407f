import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmdet_gbd.tiling import Found, areas, clip, detect_in_tiles, grid, iou, longer_sides, merge, share_inside

SIDES = st.integers(40, 3000)


def merged(tiles, *detections):
    """Of (box, score, label, tile) rows."""
    boxes, scores, labels, sources = map(np.array, zip(*detections, strict=True))
    return merge(boxes.astype(float), scores, labels, sources, tiles).tolist()


def merged_views(objects, tiles, random):
    """Which objects are left, and their boxes, when each tile reports what it sees of them, a little off."""
    views = [np.flatnonzero(share_inside(objects, np.array(tile[:4])) > 0) for tile in tiles]
    rows, sources = np.concatenate(views), np.repeat(np.arange(len(tiles)), list(map(len, views)))
    boxes = clip(objects[rows], np.array(tiles)[sources, :4]) + random.uniform(-0.3, 0.3, (len(rows), 4))
    kept = merge(boxes, random.uniform(0.6, 1, len(rows)), np.zeros_like(rows), sources, tiles)
    return rows[kept], boxes[kept]


@given(SIDES, SIDES, st.integers(100, 900))
def test_the_grid_covers_the_picture_at_a_cost_that_grows_with_its_pixels(width, height, size):
    tiles = grid(width, height, size)
    covered = np.zeros((height, width), bool)
    for x1, y1, x2, y2, smallest in tiles:
        assert 0 <= x1 < x2 <= width
        assert 0 <= y1 < y2 <= height
        if not smallest:
            assert (x2 - x1, y2 - y1) == (min(size, width), min(size, height))
            covered[y1:y2, x1:x2] = True
    assert covered.all()
    assert tiles[-1][:4] == (0, 0, width, height)
    assert len(tiles) <= 2.1 * (width / size + 1) * (height / size + 1)


@given(SIDES, SIDES, st.integers(200, 900), st.integers(0, 2**32))
def test_objects_of_any_size_come_out_once_and_whole(width, height, size, seed):
    random = np.random.default_rng(seed)
    sides = 10 * (np.array([width, height]) / 10) ** random.random((30, 2))
    corners = random.random((30, 2)) * ((width, height) - sides)
    objects = np.hstack([corners, corners + sides])
    for label, one in enumerate(objects[:, None]):
        rows, boxes = merged_views(one, grid(width, height, size), random)
        assert len(rows) == 1, label
        assert np.abs(boxes - one).max() < 0.5


def test_thousands_of_overlapping_neighbours_stay_apart():
    random = np.random.default_rng(0)
    corners = np.mgrid[0:2950:47, 0:1950:47].reshape(2, -1).T
    first = np.hstack([corners, corners + 30.0])
    objects = np.vstack([first, first + np.array([6, 0, 6, 0])])
    assert iou(objects[:1], objects[len(first) :][:1]) > 0.6
    rows, _ = merged_views(objects, grid(3000, 2000, 400), random)
    assert sorted(rows) == list(range(len(objects)))
    assert len(rows) > 5000


def test_a_fragment_that_stops_short_of_the_edge_gives_way_to_a_credible_whole():
    tiles = grid(700, 400, 400)
    fragment, whole = [300, 100, 385, 200], [300, 100, 520, 200]
    assert merged(tiles, (fragment, 0.9, 0, 0), (whole, 0.6, 0, 2)) == [1]
    assert merged(tiles, (fragment, 0.9, 0, 0), (whole, 0.1, 0, 2)) == [0, 1]
    assert merged(tiles, (fragment, 0.9, 0, 0), (whole, 0.6, 1, 2)) == [0, 1]


def test_a_small_object_within_a_large_one_is_kept():
    assert merged(grid(700, 400, 400), ([320, 120, 350, 150], 0.5, 0, 0), ([200, 50, 600, 350], 0.9, 0, 2)) == [1, 0]


def blobs(pixels):
    assert max(pixels.shape) <= 100
    count, regions, stats, _ = cv2.connectedComponentsWithStats((pixels[..., 0] > 127).astype(np.uint8))
    boxes = np.hstack([stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]]).astype(np.float32)
    masks = regions == np.arange(1, count)[:, None, None]
    return Found(boxes, 1 - 1 / areas(boxes), np.zeros(count - 1, int), masks)


def test_boxes_and_masks_are_put_back_in_the_picture():
    pixels = np.zeros((500, 800, 3), np.uint8)
    discs = [(100, 100, 9), (170, 30, 12), (790, 490, 8), (450, 250, 150)]
    for x, y, radius in discs:
        cv2.circle(pixels, (x, y), radius, (255, 255, 255), -1)
    found = detect_in_tiles(blobs, pixels, 100, (100, 100))
    assert sorted(longer_sides(found.boxes)) == pytest.approx(sorted(2 * disc[2] + 1 for disc in discs), rel=0.1)
    masks, truth = np.asarray(found.masks), pixels[..., 0] > 0
    assert masks.shape == found.masks.shape == (4, 500, 800)
    assert (masks.any(axis=0) != truth).sum() < 0.05 * truth.sum()


@pytest.mark.parametrize("shape", [(300, 200), (2, 3000)])
def test_an_empty_picture_or_strip_gives_nothing(shape):
    found = detect_in_tiles(blobs, np.zeros((*shape, 3), np.uint8), 100, (100, 100))
    assert (found.boxes.shape, np.asarray(found.masks).shape) == ((0, 4), (0, *shape))


def test_it_needs_no_pytorch():
    subprocess.run(
        [sys.executable, "-c", "import sys, mmdet_gbd.tiling; assert 'torch' not in sys.modules"], check=True
    )
