from collections.abc import Sequence
from typing import Self, final

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "CODE_BLOCK",
    "MAX_BANDS",
    "MAX_CELL",
    "MAX_FEATURES",
    "MAX_MAGNITUDE",
    "MAX_PIXELS",
    "MAX_WORDS",
    "MIN_SIDE",
    "SIGN_BYTES",
    "THUMBNAIL_BYTES",
    "Assigner",
    "Cascade",
    "Codebook",
    "DataError",
    "Describer",
    "Encoder",
    "Extractor",
    "ImageEncoder",
    "JpegReader",
    "Mixture",
    "Outcome",
    "Projection",
    "RowWriter",
    "Workers",
    "WorkingSize",
    "augment_images",
    "combine_code_rows",
    "compare_images",
    "compute_code_gram",
    "compute_detail_statistics",
    "compute_distances",
    "compute_fingerprint",
    "compute_gradient_signs",
    "compute_similarities",
    "compute_tiny_image",
    "count_block_votes",
    "dense_sift",
    "dequantize_rows",
    "find_nearest",
    "find_nearest_bits",
    "find_neighbors",
    "fit_gmm",
    "fit_pca",
    "get_instruction_set",
    "kmeans",
    "list_instruction_sets",
    "make_thumbnails",
    "match_signs",
    "quantize_rows",
    "resize_pixels",
    "sample_points",
    "sweep_dual_coordinates",
    "verify_pairs",
    "write_luma",
]

type _FloatArray = NDArray[np.float32]
type _NumericArray = NDArray[np.uint8 | np.float32]
type _Size = tuple[int, int]
type _Matches = tuple[NDArray[np.uint32], _FloatArray]
type _Occlusion = tuple[float, float, float, float]
# Pixels, then the full width and height; further items are ignored.
type _DecodedImage = tuple[_NumericArray, _Size, *tuple[object, ...]]

CODE_BLOCK: int
MAX_BANDS: int
MAX_CELL: int
MAX_FEATURES: int
MAX_MAGNITUDE: float
MAX_PIXELS: int
MAX_WORDS: int
MIN_SIDE: int
SIGN_BYTES: int
THUMBNAIL_BYTES: int

class DataError(ValueError): ...

@final
class Workers:
    def __new__(cls, threads: int) -> Self: ...
    @property
    def thread_count(self) -> int: ...
    def stop(self) -> None: ...

@final
class WorkingSize:
    def __new__(cls, min_size: int | None, max_size: int | None) -> Self: ...
    def reduction(self, width: int, height: int) -> int: ...
    def of(self, width: int, height: int) -> _Size: ...

@final
class Extractor:
    @staticmethod
    def sift(scales: Sequence[tuple[int, int]], settings: dict[str, object]) -> Extractor: ...
    @staticmethod
    def color(scales: Sequence[tuple[int, int]]) -> Extractor: ...
    @staticmethod
    def bands(scales: Sequence[tuple[int, int]], bands: int) -> Extractor: ...
    @staticmethod
    def patches(scales: Sequence[tuple[int, int]], color: bool) -> Extractor: ...
    def width(self) -> int: ...
    def uses_color(self) -> bool: ...
    def mirror(self) -> list[int]: ...

@final
class Describer:
    def __new__(cls, extractors: Sequence[Extractor], working_size: WorkingSize) -> Self: ...
    def uses_color(self) -> bool: ...
    def sample(
        self, pixels: _NumericArray, full_size: _Size, count: int, seed: int, workers: Workers
    ) -> list[tuple[_FloatArray, _FloatArray]]: ...

@final
class Assigner: ...

@final
class Codebook:
    def __new__(
        cls, words: _NumericArray, forest: tuple[int, int | None, int] | None, workers: Workers
    ) -> Self: ...
    def query(
        self, points: _NumericArray, k: int, workers: Workers
    ) -> tuple[NDArray[np.int64], _FloatArray]: ...
    def sketched_parts(self) -> int: ...
    def make_assigner(self, assignment: str, neighbors: int | None, sigma: float) -> Assigner: ...

@final
class Mixture:
    def __new__(
        cls, means: _NumericArray, variances: _NumericArray, weights: _FloatArray
    ) -> Self: ...
    def make_assigner(self, cutoff: float) -> Assigner: ...

@final
class Projection:
    def __new__(
        cls,
        width: int,
        pca: tuple[_FloatArray, _NumericArray] | None,
        xy_weight: float | None,
        is_odd: Sequence[bool] | None,
    ) -> Self: ...
    def apply(
        self, points: _NumericArray, frames: _FloatArray, workers: Workers
    ) -> _FloatArray: ...

@final
class Encoder:
    def __new__(
        cls,
        projection: Projection,
        assigner: Assigner,
        grids: Sequence[tuple[int, int, float]],
        output: str | tuple[bool, float, bool],
    ) -> Self: ...
    def __len__(self) -> int: ...
    def encode(self, points: _NumericArray, out: _FloatArray, workers: Workers) -> None: ...
    def matches(self, points: _NumericArray, workers: Workers) -> _Matches: ...

@final
class ImageEncoder:
    def __new__(
        cls, describer: Describer, encoders: Sequence[Encoder], weights: Sequence[float]
    ) -> Self: ...
    def __len__(self) -> int: ...
    def encode(
        self,
        pixels: _NumericArray,
        full_size: _Size,
        out: _FloatArray,
        workers: Workers,
    ) -> bool: ...
    def encode_occluded(
        self,
        pixels: _NumericArray,
        full_size: _Size,
        occlusions: Sequence[_Occlusion],
        workers: Workers,
    ) -> _FloatArray: ...
    def matches(self, pixels: _NumericArray, full_size: _Size, workers: Workers) -> _Matches: ...
    def lengths(self) -> list[int]: ...
    def cascade(
        self, stages: Sequence[object], exported_features: tuple[int, int, int]
    ) -> Cascade: ...
    def shareable(self) -> list[bool]: ...
    def make_writer(self) -> RowWriter: ...

@final
class Cascade:
    def make_writer(self) -> RowWriter: ...
    def write_windows(
        self, pixels: _NumericArray, side: int, stride: int, rows: _FloatArray, workers: Workers
    ) -> None: ...

@final
class JpegReader:
    def __new__(cls, working_size: WorkingSize | None, color: bool) -> Self: ...
    @staticmethod
    def check(content: bytes) -> None: ...
    def with_max_pixels(self, max_pixels: int) -> JpegReader: ...
    def read(self, image: object) -> tuple[NDArray[np.uint8], _Size] | None: ...
    def read_batch(
        self, images: Sequence[object], workers: Workers
    ) -> list[tuple[NDArray[np.uint8], _Size, int] | None]: ...

@final
class RowWriter:
    @staticmethod
    def tiny(side: int) -> RowWriter: ...
    def write(
        self, pixels: _NumericArray, full_size: _Size, row: _FloatArray, workers: Workers
    ) -> bool: ...
    def write_rows(
        self,
        reader: JpegReader | None,
        images: Sequence[object],
        rows: _FloatArray,
        workers: Workers,
    ) -> list[bool]: ...

@final
class Outcome:
    @property
    def rounds(self) -> int: ...
    @property
    def converged(self) -> bool: ...
    @property
    def distinct(self) -> int | None: ...

def dense_sift(
    pixels: _NumericArray,
    step: int,
    bin: int,
    window: str,
    contrast_threshold: float,
    workers: Workers,
) -> tuple[_FloatArray, NDArray[np.uint8]]: ...
def compute_fingerprint(pixels: _NumericArray) -> int: ...
def compute_detail_statistics(
    pixels: _NumericArray, occlusion: _Occlusion | None, workers: Workers
) -> _FloatArray: ...
def compute_tiny_image(
    pixels: _NumericArray, side: int, occlusion: _Occlusion | None, workers: Workers
) -> tuple[_FloatArray, bool]: ...
def write_luma(pixels: _NumericArray, width: int, out: _FloatArray, workers: Workers) -> None: ...
def resize_pixels(pixels: _NumericArray, size: _Size, workers: Workers) -> _FloatArray: ...
def make_thumbnails(images: Sequence[object], workers: Workers) -> NDArray[np.uint8]: ...
def augment_images(
    images: Sequence[_DecodedImage], seeds: Sequence[int], workers: Workers
) -> list[_NumericArray]: ...
def quantize_rows(
    rows: _FloatArray,
    columns: tuple[int, int],
    mean: _FloatArray,
    steps: _FloatArray,
    workers: Workers,
) -> NDArray[np.uint8]: ...
def dequantize_rows(
    codes: NDArray[np.uint8], steps: _FloatArray, width: int, workers: Workers
) -> _FloatArray: ...
def compute_code_gram(
    codes: NDArray[np.uint8], steps: _FloatArray, width: int, workers: Workers
) -> _FloatArray: ...
def combine_code_rows(
    weights: _FloatArray, codes: NDArray[np.uint8], steps: _FloatArray, width: int, workers: Workers
) -> _FloatArray: ...
def sample_points(
    points: _NumericArray, count: int, seed: int, workers: Workers
) -> tuple[_FloatArray, _FloatArray]: ...
def kmeans(
    points: _NumericArray, k: int, max_iter: int, tol: float, seed: int, workers: Workers
) -> tuple[_FloatArray, Outcome]: ...
def fit_gmm(
    points: _NumericArray,
    k: int,
    max_iter: int,
    tol: float,
    variance_floor: float,
    seed: int,
    workers: Workers,
) -> tuple[_FloatArray, _FloatArray, _FloatArray, Outcome]: ...
def fit_pca(
    points: _NumericArray,
    dims: int,
    whiten: bool,
    flip_permutation: Sequence[int] | None,
    workers: Workers,
) -> tuple[_FloatArray, _FloatArray, NDArray[np.bool_]]: ...
def compute_similarities(
    kernel: str, left: _FloatArray, right: _FloatArray, workers: Workers
) -> _FloatArray: ...
def compute_distances(
    kernel: str, left: _FloatArray, right: _FloatArray, workers: Workers
) -> _FloatArray: ...
def find_neighbors(
    kernel: str, queries: _FloatArray, samples: _FloatArray, k: int, workers: Workers
) -> tuple[NDArray[np.uint32], _FloatArray]: ...
def sweep_dual_coordinates(
    gram: NDArray[np.float64],
    residuals: NDArray[np.float64],
    duals: NDArray[np.float64],
    targets: NDArray[np.intp],
    penalty: float,
) -> NDArray[np.float64]: ...
def find_nearest(
    kernel: str,
    queries: _FloatArray,
    samples: _FloatArray,
    offsets: _FloatArray,
    k: int,
    workers: Workers,
) -> tuple[NDArray[np.uint32], _FloatArray]: ...
def find_nearest_bits(
    queries: NDArray[np.uint64], samples: NDArray[np.uint64], k: int, workers: Workers
) -> tuple[NDArray[np.uint32], _FloatArray]: ...
def count_block_votes(
    pairs: Sequence[Sequence[_DecodedImage]],
    transforms: Sequence[Sequence[Sequence[float]]],
    max_side: int,
    workers: Workers,
) -> NDArray[np.uint32]: ...
def compare_images(
    reference: _DecodedImage,
    query: _DecodedImage,
    transform: Sequence[Sequence[float]],
    max_side: int,
    workers: Workers,
) -> tuple[int, list[float], float, float, list[list[float]]]: ...
def verify_pairs(
    thumbnails: NDArray[np.uint8],
    sizes: NDArray[np.uint32],
    pairs: NDArray[np.uintp],
    workers: Workers,
) -> _FloatArray: ...
def compute_gradient_signs(
    thumbnails: NDArray[np.uint8], sizes: NDArray[np.uint32], workers: Workers
) -> NDArray[np.uint8]: ...
def match_signs(
    thumbnails: NDArray[np.uint8],
    sizes: NDArray[np.uint32],
    candidates: NDArray[np.uint32],
    training_hashes: tuple[NDArray[np.uint8], NDArray[np.uint32]],
    workers: Workers,
) -> _FloatArray: ...
def get_instruction_set() -> str: ...
def list_instruction_sets() -> list[str]: ...
