"""Pipeline steps on NumPy arrays with one sample per row."""

from .aggregation import fisher_vector, vlad
from .clustering import fit_gmm, kmeans
from .sift import WINDOWS, dense_sift
from .vocabularies import Codebook, Gmm

__all__ = ["WINDOWS", "Codebook", "Gmm", "dense_sift", "fisher_vector", "fit_gmm", "kmeans", "vlad"]
