"""The softmax function, since importing `scipy.special` takes longer than a prediction."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def softmax(logits: NDArray[Any], axis: int) -> NDArray[Any]:
    exponentials = np.exp(logits - logits.max(axis, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis, keepdims=True))
