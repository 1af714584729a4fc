"""Unoptimised float64 reference implementations of the kernels."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import correlate1d, gaussian_filter
from scipy.special import logsumexp, softmax


def normalize_l2(vector, axis=None):
    return vector / np.maximum(np.linalg.norm(vector, axis=axis, keepdims=True), 1e-300)


def apply_signed_sqrt(values):
    return np.sign(values) * np.sqrt(np.abs(values))


def compute_orientation_planes(image, noise_floor):
    gy, gx = np.gradient(image.astype(float))
    abs_gy = np.abs(gy) + np.finfo(np.float32).eps
    r = np.where(gx >= 0, gx - abs_gy, gx + abs_gy) / (np.abs(gx) + abs_gy)
    angle = np.where(gx >= 0, 1, 3) * np.pi / 4 + (0.1821 * r * r - 0.9675) * r
    octant = np.where(gy < 0, -angle, angle) * 4 / np.pi
    magnitude = np.where(gx**2 + gy**2 < 1e-8, 0, np.hypot(gx, gy))
    bin_distance = np.abs((octant[:, :, None] - np.arange(8) + 4) % 8 - 4)
    return magnitude[:, :, None] * np.maximum(1 - bin_distance, 0) + noise_floor / 8


def compute_sift_sums(image, step, size, window="flat", noise_floor=0):
    planes = compute_orientation_planes(image, noise_floor)
    taps = np.arange(1 - size, size)
    windows = [np.exp(-0.5 * ((taps + size * (b - 1.5)) / (2 * size)) ** 2) for b in range(4)]
    kernels = [(1 - abs(taps) / size) * (w.mean() if window == "flat" else w) for w in windows]
    ys, xs = (np.arange(0, length - 3 * size, step) for length in image.shape)
    bins = []
    for by, bx in np.ndindex(4, 4):
        pooled = correlate1d(planes, kernels[by], axis=0, mode="nearest")
        pooled = correlate1d(pooled, kernels[bx], axis=1, mode="nearest")
        bins.append(pooled[np.ix_(ys + by * size, xs + bx * size)])
    frames = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2) + 1.5 * size
    return frames, np.concatenate(bins, axis=-1).reshape(-1, 128)


def compute_oriented_sift_sums(image, step, size, noise_floor=0):
    """Return centres, sums, and a mask of orientations that rounding errors cannot change."""
    half, taps = -(-size // 2), np.arange(1 - size, size)
    step, cells = (
        half * max(1, int(step / half + 0.5)),
        compute_orientation_planes(image, noise_floor),
    )
    for axis in (0, 1):
        cells = correlate1d(cells, 1 - abs(taps) / size, axis=axis, mode="nearest")
    window = [np.exp(-0.5 * ((taps + size * (b - 1.5)) / (2 * size)) ** 2).mean() for b in range(4)]
    ys, xs = (range(4 * half, length - 4 * half, step) for length in image.shape)
    centers, rows, is_stable = [(x, y) for y in ys for x in xs], [], []
    for x, y in centers:
        neighbors = [(0, 0), (0, 0), (-2, 0), (2, 0), (0, -2), (0, 2)]
        total = sum(cells[y + half * dy, x + half * dx] for dy, dx in neighbors)
        peak = total.argmax()
        peak_bins = total.take([peak - 1, peak, peak + 1], mode="wrap")
        peak_bins -= peak_bins.min()
        # The angle from the +y axis, in units of 2 * pi / 32.
        angle = 4 * (peak - 2 + (peak_bins[2] - peak_bins[0]) / peak_bins.sum())
        rotation = round(angle)
        is_stable.append(abs(angle - rotation) < 0.49 and np.sort(total)[-2] < 0.9999 * total.max())
        for by, bx in np.ndindex(4, 4):
            offset = complex(2 * bx - 3, 2 * by - 3) * np.exp(2j * np.pi * rotation / 32)
            cell = cells[y + half * round(offset.imag), x + half * round(offset.real)]
            shifted = np.interp(np.arange(8) + rotation / 4, np.arange(8), cell, period=8)
            rows.append(window[by] * window[bx] * shifted)
    return np.reshape(centers, (-1, 2)), np.reshape(rows, (-1, 128)), np.array(is_stable, bool)


def normalize_root_sift(sums):
    return np.sqrt(normalize_sift(sums) / normalize_sift(sums).sum(1, keepdims=True))


def compute_context_features(rgb, centers, size, color_weight, scale_weight):
    chroma = rgb[..., [2, 0]] - (rgb @ [0.299, 0.587, 0.114])[..., None]
    offsets, rows = 0.8 * size * np.array([-1, 0, 1]), []
    for x, y in centers:
        ys, xs = ((coordinate + 0.5 + offsets).astype(int) for coordinate in (y, x))
        mean = chroma[np.ix_(ys, xs)].mean((0, 1))
        rows.append(
            [*color_weight * mean / np.sqrt(abs(mean) + 0.03), scale_weight * np.log2(size)]
        )
    return np.array(rows)


def normalize_sift(sums):
    return normalize_l2(np.minimum(normalize_l2(sums, 1), 0.2), 1)


def compute_local_color(rgb, step, size):
    luma = rgb @ [0.299, 0.587, 0.114]
    gy, gx = np.gradient(luma)
    chroma = [2 * (rgb[..., channel] - luma) for channel in (2, 0)]
    channels = np.stack([luma - 0.5, *chroma, 4 * (abs(gx) - abs(gy))], axis=-1)
    rows = []
    for y in range(0, luma.shape[0] - 4 * size + 1, step):
        for x in range(0, luma.shape[1] - 4 * size + 1, step):
            cells = channels[y : y + 4 * size, x : x + 4 * size].reshape(4, size, 4, size, 4)
            rows.append(np.dstack([cells.mean((1, 3)), (cells.var((1, 3)) + 1e-5) ** 0.25]).ravel())
    return np.array(rows)


def compute_squared_distances(points, centers):
    return np.stack([((points.astype(float) - c) ** 2).sum(1) for c in centers], axis=1)


def compute_votes(points, centers, assignment, k, sigma):
    squared = compute_squared_distances(points, centers)
    rank = squared.argsort(1).argsort(1)
    k = 1 if assignment in ("hard", "plausibility") else k or len(centers)
    if assignment in ("hard", "rank"):
        return (rank < k) * np.exp(-0.5 * (2.5 * rank / max(k - 1, 1)) ** 2)
    log_weights = np.where(rank < k, -squared / (2 * sigma**2), -np.inf)
    return (
        softmax(log_weights, axis=1)
        if assignment == "uncertainty"
        else np.exp(log_weights - log_weights.max())
    )


def compute_z_scores_and_log_densities(points, gmm):
    z = (points.astype(float)[:, None] - gmm.means) / np.sqrt(gmm.variances.astype(float))
    return z, np.log(gmm.weights) - 0.5 * (z**2 + np.log(2 * np.pi * gmm.variances)).sum(2)


def compute_log_likelihood(points, gmm):
    return logsumexp(compute_z_scores_and_log_densities(points, gmm)[1], axis=1).mean()


def compute_posteriors(log_weights, cutoff):
    return softmax(
        np.where(log_weights >= log_weights.max(1)[:, None] + np.log(cutoff), log_weights, -np.inf),
        axis=1,
    )


def compute_fisher_blocks(points, gmm, cutoff=1e-6):
    """Shape (2, components, width)."""
    z, log_weights = compute_z_scores_and_log_densities(points, gmm)
    q, scale = (
        compute_posteriors(log_weights, cutoff)[:, :, None],
        len(points) * np.sqrt(gmm.weights)[:, None],
    )
    return np.stack([(q * z).sum(0) / scale, (q * (z**2 - 1)).sum(0) / scale / np.sqrt(2)])


def compute_vlad_blocks(points, centers):
    nearest = compute_squared_distances(points, centers).argmin(1)
    return np.array(
        [(points[nearest == i].astype(float) - c).sum(0) for i, c in enumerate(centers)]
    )


def compute_band_statistics(image, step, side):
    gy, gx = np.gradient(image, axis=(0, 1))
    rows = []
    for y in range(0, image.shape[0] - side + 1, step):
        for x in range(0, image.shape[1] - side + 1, step):
            v, abs_gx, abs_gy = (a[y : y + side, x : x + side] for a in (image, abs(gx), abs(gy)))
            roots = [(a.mean((0, 1)) + 1e-5) ** 0.5 for a in (abs_gx, abs_gy)]
            rows.append(
                np.ravel([v.mean((0, 1)) - 0.5, (v.var((0, 1)) + 1e-5) ** 0.25, *roots], "F")
            )
    return np.array(rows)


def run_cascade(features, span, first_stage, exit_margin, last_stage):
    """Return the scores and the first stage's margin. A stage is (weights, intercepts)."""
    scores = first_stage[0] @ features[span].astype(float) + first_stage[1]
    margin = np.ptp(np.sort(scores)[-2:])
    return (
        scores if margin >= exit_margin else last_stage[0] @ features.astype(float) + last_stage[1]
    ), margin


def compute_ridge_scores(train, targets, penalty, test):
    """Ridge regression whose intercept is not penalised."""
    mean, target_mean = train.mean(0), targets.mean(0)
    centered = train - mean
    system = centered.T @ centered + penalty * np.eye(len(mean))
    return (test - mean) @ np.linalg.solve(
        system, centered.T @ (targets - target_mean)
    ) + target_mean


def extract_patches(luma, step):
    """Grey patches at the finest scale."""
    smooth = gaussian_filter(luma.astype(float), 0.6, mode="nearest", radius=2)
    values = sliding_window_view(smooth, (5, 5))[::step, ::step].reshape(-1, 25)
    mean, deviation = values.mean(1, keepdims=True), np.hypot(values.std(1, keepdims=True), 0.02)
    return np.hstack([(values - mean) / deviation, np.log(deviation), 4 * mean, 0 * values[:, :3]])


def quantize_values(values, steps):
    """The nearest of the 16 levels (code - 7.5) * step."""
    return (np.clip(np.rint(values.astype(float) / steps + 7.5), 0, 15) - 7.5) * steps


def compute_distances(kernel, left, right):
    """The squared distances that the kernel induces."""
    left, right = left[:, None].astype(float), right.astype(float)
    differences = np.abs(left - right)
    if kernel == "chi2":
        return (differences**2 / np.maximum(left + right, 1e-300)).sum(axis=2)
    return (differences ** (2 if kernel == "linear" else 1)).sum(axis=2)


def sweep_dual_coordinates(features, weights, duals, signs, penalty):
    """Return each sample's dual update; `weights` is updated after every sample."""
    steps = np.zeros_like(duals)
    for row, dual, sign, step in zip(features, duals, signs, steps, strict=True):
        unclipped = dual + (sign - weights @ row) / (row @ row)
        step[:] = sign * np.clip(sign * unclipped, 0, penalty) - dual
        weights = weights + np.outer(step, row)
    return steps


def count_block_votes(reference, query):
    """Both are registered planes, in grey levels. Counts are in the order of `BlockVotes`."""
    planes = [gaussian_filter(it / 1.0, 0.7, mode="nearest", radius=3) for it in (reference, query)]
    gradients, counts = np.array([np.gradient(plane) for plane in planes]), np.zeros(7, int)
    for top in range(1, query.shape[0] - 10, 10):
        for left in range(1, query.shape[1] - 10, 10):
            blocks = gradients[..., top : top + 10, left : left + 10].reshape(2, 2, -1)
            tensors = [np.cov(block, bias=True) for block in blocks]
            weakest = np.linalg.eigh(sum(it / (it.trace() + 1e-6) for it in tensors))[1][:, 0]
            covariance = np.cov(weakest @ blocks, bias=True)
            deviations = np.sqrt(covariance.diagonal())
            correlation = covariance[0, 1] / (deviations.prod() + 1e-6)
            is_strong = deviations.max() > 1.5
            is_voting = is_strong or deviations.min() > 0.15
            flat_count = (np.abs(blocks).max(axis=1) < 0.5).sum(axis=1).max()
            counts += [
                True,
                is_voting,
                is_voting and correlation > 0.6,
                is_strong,
                is_strong and correlation > 0.6,
                is_strong and correlation > 0.9,
                is_strong and flat_count > 15,
            ]
    return counts


def compute_detail_statistics(pixels, occlusion=(0, 0, 0, 0)):
    planes, statistics = [pixels.mean(axis=2)], np.zeros((3, 5, 10))
    if pixels.shape[2] == 3:
        luma = pixels @ [0.299, 0.587, 0.114]
        planes = [luma, pixels[..., 2] - luma, pixels[..., 0] - luma]
    for index, plane in enumerate(planes):
        for octave in range(5):
            if min(plane.shape) < 3:
                break
            windows = np.lib.stride_tricks.sliding_window_view(plane, (3, 3))
            plane = (windows[::2, ::2] * np.outer([1, 2, 1], [1, 2, 1])).sum(axis=(2, 3)) / 16
            ys, xs = (
                ((np.arange(count) + 2) * 2**octave - 0.5) / length
                for count, length in zip(windows.shape[:2], pixels.shape[:2], strict=True)
            )
            left, top, right, bottom = occlusion
            is_occluded = np.outer((top <= ys) & (ys < bottom), (left <= xs) & (xs < right))
            values = windows[~is_occluded].reshape(-1, 9).T
            if not values.size or (index > 0 and octave == 0):
                continue
            differences = (values[[3, 1, 0, 2]] + values[[5, 7, 8, 6]]) / 2 - values[4]
            response = abs(differences.mean(axis=0))
            low, high = differences.min(axis=0), differences.max(axis=0)
            statistics[index, octave] = [
                *np.sqrt((differences**2).mean(axis=1)),
                response.mean(),
                (response**4).mean() ** 0.25,
                *(extrema.max(initial=0) for extrema in (low, -high, high, -low)),
            ]
    return statistics
