"""The linear models of one class. N regions, D features. A result's row holds D weights and then the bias."""

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.svm import LinearSVC

_NORM = 20  # R-CNN scales the features to this mean length, so that one C suits any network.
_TRAINED_WEIGHT = 10
_NEGATIVE_IOU = 0.3
_POSITIVE_IOU = 0.5
_NEGATIVES_PER_ROUND = 2000
_ROUNDS = 5


def _scale(features: np.ndarray) -> float:
    return _NORM / (float(np.linalg.norm(features[:: len(features) // 1000 + 1], axis=1).mean()) or 1)


def fit_svm(
    features: np.ndarray, objects: np.ndarray, overlaps: np.ndarray, trained: np.ndarray, cost: float
) -> np.ndarray | None:
    """The row that gives a region's log-odds of being of the class, or None if there is no example of one side.

    As in R-CNN, the positives are the labelled boxes alone, and negatives are mined from the regions that overlap none.

    Args:
        features: (N, D).
        objects: (N,), which regions are the class's labelled boxes.
        overlaps: (N,), each region's IoU with the closest of those.
        trained: the network's own row. Its score is one more feature, scaled up so that the penalty on its weight is
            small. Without it, an SVM on a few hundred objects is clearly worse than the classifier that it replaces.
        cost: the SVM's C.
    """
    unused, chosen = overlaps < _NEGATIVE_IOU, objects.copy()
    if not objects.any() or not unused.any():
        return None
    scale, prior = _scale(features), _TRAINED_WEIGHT * trained[:-1]
    svm = LinearSVC(
        C=cost, loss="hinge", dual=True, class_weight={1: 2}, intercept_scaling=10, max_iter=50_000, random_state=0
    )
    margins = trained_scores = features @ prior
    hard = np.flatnonzero(unused)
    for _ in range(_ROUNDS):
        hardest = hard[np.argsort(-margins[hard])[:_NEGATIVES_PER_ROUND]]
        chosen[hardest], unused[hardest] = True, False
        svm.fit(np.column_stack([features[chosen] * scale, trained_scores[chosen]]), objects[chosen].astype(int))
        row = np.append(svm.coef_[0, :-1] * scale + svm.coef_[0, -1] * prior, svm.intercept_).astype(np.float32)
        margins = features @ row[:-1] + row[-1]
        if not len(hard := np.flatnonzero(unused & (margins > -1))):
            break
    # Platt scaling keeps the SVM's order, and gives the probabilities that thresholds and the screen expect.
    spread = margins.std() or 1
    platt = LogisticRegression().fit(margins[:, None] / spread, overlaps >= _POSITIVE_IOU)
    row *= platt.coef_.item() / spread
    row[-1] += platt.intercept_.item()
    return row


def fit_ridge(features: np.ndarray, deltas: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """The four rows that give (N, 4) box deltas, in closed form.

    The penalty is on their distance from the `trained` rows, and is the one that leave-one-out error prefers.
    """
    scale, errors = _scale(features), deltas - features @ trained[:, :-1].T - trained[:, -1]
    ridge = RidgeCV(alphas=np.logspace(1, 4, 7)).fit(features.astype(np.float64) * scale, errors)
    return trained + np.column_stack([ridge.coef_ * scale, ridge.intercept_])
