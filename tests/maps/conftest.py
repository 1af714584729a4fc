"""Fixtures for the map tests."""

import numpy as np
import pytest
from map_helpers import LAYOUT, draw_tiles, make_map_encoder, train_model


@pytest.fixture(scope="session")
def map_model():
    return train_model(make_map_encoder())


@pytest.fixture(scope="session")
def scene():
    return np.vstack([np.hstack(draw_tiles(row, 1 + index)) for index, row in enumerate(LAYOUT)])


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
