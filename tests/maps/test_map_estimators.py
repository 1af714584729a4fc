"""The stratified estimators, and the formatting of areas."""

import numpy as np
import pytest
from scenerec_rs.maps.estimators import compute_estimates
from scenerec_rs.maps.formatting import format_area

# Table 8 of Olofsson and others (2014). A pixel is 0.09 ha.
COUNTS = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]], float)
HECTARES = 0.09 * np.array([200_000, 150_000, 3_200_000, 6_450_000])


def get_margins(estimates):
    return [(estimate.value, estimate.value - estimate.low) for estimate in estimates]


def test_worked_example_of_olofsson():
    result = compute_estimates(COUNTS, HECTARES)
    expected_areas = [(21_158, 6_158), (11_686, 3_756), (285_770, 15_510), (581_386, 16_282)]
    np.testing.assert_allclose(get_margins(result.areas), expected_areas, atol=0.5)
    np.testing.assert_allclose(get_margins([result.accuracy]), [(0.9465, 0.0185)], atol=5e-5)
    deforestation = get_margins([result.users_accuracies[0], result.producers_accuracies[0]])
    np.testing.assert_allclose(deforestation, [(0.88, 0.07), (0.75, 0.21)], atol=0.005)


def test_margins_match_simulated_standard_deviations():
    rates = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.15, 0.05, 0.8]])
    random, areas, trials = np.random.default_rng(0), np.array([1.0, 3, 6]), []
    for _ in range(1000):
        result = compute_estimates(random.multinomial([100, 150, 300], rates), areas)
        estimates = [*result.users_accuracies, *result.producers_accuracies, *result.areas]
        trials.append(get_margins([result.accuracy, *estimates]))
    values, margins = np.transpose(trials)
    np.testing.assert_allclose(margins.mean(axis=1), 1.96 * values.std(axis=1), rtol=0.08)
    np.testing.assert_allclose(values[-3:].mean(axis=1), areas @ rates, rtol=0.01)


def test_sample_counts_set_the_intervals():
    actual = compute_estimates(4096 * COUNTS, HECTARES, COUNTS.sum(axis=1))
    np.testing.assert_allclose(actual.areas, compute_estimates(COUNTS, HECTARES).areas)


def test_strata_with_no_sample_or_one():
    counts = np.array([[50, 0, 0], [0, 1, 0], [0, 0, 0]], float)
    result = compute_estimates(counts, np.array([80.0, 10, 10]))
    assert [area.value for area in result.areas] == pytest.approx([80, 10, 10])
    assert result.accuracy == pytest.approx((1, 1 - 0.98 * 0.02**0.5, 1))
    assert result.users_accuracies[1] == pytest.approx((1, 0.02, 1))
    assert result.users_accuracies[2] is result.producers_accuracies[2] is None
    assert result.areas[2].low == 0


def test_reference_class_without_mapped_area():
    result = compute_estimates(np.array([[30.0, 10], [0, 0]]), np.array([100.0, 0]))
    assert (result.accuracy.value, result.areas[1].value) == (0.75, 25)
    assert result.producers_accuracies[1] == (0, 0, 0)
    assert result.users_accuracies[1] is None


@pytest.mark.parametrize(
    ("area", "unit", "total", "expected"),
    [
        (54_418_000, "m²", 1e8, "54.4 km²"),
        (9_999_000, "m²", 1e8, "10.0 km²"),
        (25_600, "m²", 1e8, "0.0256 km²"),
        (0, "m²", 1e8, "0 km²"),
        (65_536, "m²", 2e5, "65,500 m²"),
        (1_234_567, "pixels", 1e8, "1,230,000 pixels"),
    ],
)
def test_areas_have_three_significant_digits(area, unit, total, expected):
    assert format_area(area, unit, total) == expected
