import numpy as np

from mmdet_gbd.recipes.svm.fitting import fit_ridge, fit_svm


def test_the_svm_mines_the_negatives_that_the_network_overlooked():
    random = np.random.default_rng(0)
    centres = np.repeat([[1, 0, 0], [0, 0, 1], [1, 1, 0], [0.9, 0, 0]], [50, 5000, 200, 500], axis=0)
    features = (centres + random.normal(0, 0.03, centres.shape)).astype(np.float32) * 100
    overlaps = np.repeat([1, 0, 0, 0.4], [50, 5000, 200, 500])  # The last are neither positives nor negatives.
    row = fit_svm(features, overlaps == 1, overlaps, trained=np.array([0, -0.001, 0, 0]), cost=1e-3)
    odds = features @ row[:-1] + row[-1]
    assert odds[overlaps == 0].max() < odds[overlaps > 0].min()
    assert fit_svm(features, overlaps == 2, overlaps, row, 1e-3) is None


def test_ridge_finds_a_linear_relation_at_any_scale():
    random = np.random.default_rng(0)
    features, rows = random.normal(0, 0.01, (300, 8)), random.normal(0, 10, (4, 9))
    deltas = features @ rows[:, :-1].T + rows[:, -1]
    np.testing.assert_allclose(fit_ridge(features, deltas, trained=np.ones((4, 9))), rows, atol=0.05)
    np.testing.assert_allclose(fit_ridge(features[:3], deltas[:3], trained=rows), rows)
