"""Made-up detections and labels."""

import numpy as np

from mmdet_gbd.evaluation import Scene


def scene(found=(), objects=(), path=""):
    """From rows of x1 y1 x2 y2 label score, and of x1 y1 x2 y2 label ignored."""
    found, objects = np.reshape(found, (-1, 6)).astype(float), np.reshape(objects, (-1, 6)).astype(float)
    detections = found[:, :4], found[:, 5], found[:, 4].astype(int)
    return Scene(*detections, objects[:, :4], objects[:, 4].astype(int), objects[:, 5] > 0, path=path)


def square(place, label, last, shift=0):
    """A row for `scene`. Squares at different places do not touch."""
    return [100 * place + shift, 0, 100 * place + shift + 40, 40, label, last]


def random_scenes(pictures, classes, detections=20, seed=0):
    """Crowded and of all sizes, with ignored boxes and empty pictures. Coarse values make scores and overlaps tie."""
    rng, scenes = np.random.default_rng(seed), []
    for _ in range(pictures):
        count = rng.integers(12)
        corners = rng.integers(0, 12, (count, 2)) * 8
        boxes = np.hstack([corners, corners + rng.choice([16, 32, 64, 96, 160], (count, 1))])
        objects = np.column_stack([boxes, rng.integers(classes, size=count), rng.random(count) < 0.15])
        found = rng.choice(np.vstack([objects, square(1, 0, 0)]), rng.integers(2 * detections)).astype(float)
        found[:, :4] += rng.integers(-1, 2, (len(found), 4)) * 4
        found[:, 4] = np.where(rng.random(len(found)) < 0.2, rng.integers(classes, size=len(found)), found[:, 4])
        found[:, 5] = rng.integers(1, 50, len(found)) / 50
        scenes.append(scene(found, objects))
    return scenes
