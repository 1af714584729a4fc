"""Models fitted to one dataset and scored on it, with cached results."""

import tempfile
import time
from pathlib import Path

import edits
import network
import numpy as np
import scenerec_rs as sr
from dataset_names import subsample
from sklearn.metrics import balanced_accuracy_score

OURS = "ours"
THREAD_COUNT = 2


def _build_models(implementation, seed_count):
    if implementation == OURS:
        return [
            sr.SceneClassifier(random_state=seed, n_jobs=THREAD_COUNT) for seed in range(seed_count)
        ]
    return [network.Network(THREAD_COUNT)]


class Trial:
    """An implementation is OURS or network.NAME. Only OURS uses several seeds."""

    def __init__(self, train, test, seed_count):
        self.train, self.test, self.seed_count = train, test, seed_count
        self._fitted, self._scores, self._times = {}, {}, {}

    def compute_accuracies(self, implementations, edit=None):
        """Return each implementation's mean per-class test accuracy, after `edit` if not None."""
        if missing := [
            implementation
            for implementation in implementations
            if (implementation, edit) not in self._scores
        ]:
            with tempfile.TemporaryDirectory() as directory:
                paths = self.test.paths
                if edit:
                    paths = edits.write_edited(paths, edit, Path(directory))
                for implementation in missing:
                    scores = [self._score(model, paths) for model in self._fit(implementation)]
                    self._scores[implementation, edit] = np.mean(scores)
        return np.array([self._scores[implementation, edit] for implementation in implementations])

    def measure_milliseconds(self, implementations):
        """Return each implementation's `predict` time per image, including decoding."""
        for implementation in implementations:
            if implementation not in self._times:
                self._times[implementation] = self._time_predict(self._fit(implementation)[0])
        return np.array([self._times[implementation] for implementation in implementations])

    def _fit(self, implementation):
        if implementation not in self._fitted:
            models = _build_models(implementation, self.seed_count)
            self._fitted[implementation] = [
                model.fit(self.train.paths, self.train.labels) for model in models
            ]
        return self._fitted[implementation]

    def _score(self, model, paths):
        return balanced_accuracy_score(self.test.labels, model.predict(paths))

    def _time_predict(self, model):
        paths, times = subsample(self.test, 500).paths, []
        for _ in range(3):
            start = time.perf_counter()
            model.predict(paths)
            times.append(time.perf_counter() - start)
        return 1000 * min(times) / len(paths)
