"""The descriptor sample that a vocabulary is learned from."""

from unittest import mock

import pytest
import scenerec_rs as sr
from scenerec_rs.encoders.channels import Precomputed
from scenerec_rs.encoders.sampling import SampleBudget, draw_samples
from scenerec_rs.engine.loop import Runner


def test_sample_size_follows_parameters(photo):
    def count_sampled_descriptors(images, **settings):
        with mock.patch("scenerec_rs.encoders.bag_of_words.kmeans", wraps=sr.kmeans) as kmeans:
            sr.BagOfWords(2, **settings).fit(images)
        return len(kmeans.call_args.args[0])

    assert count_sampled_descriptors([photo] * 3, samples_per_image=40) == 120
    assert count_sampled_descriptors([photo], sample_step=20) == len(sr.dense_sift(photo, 20)[0])


@pytest.mark.parametrize("image_count", [4, 500])
def test_sample_is_limited_to_budget(random, image_count):
    descriptor_sets, budget = [random.normal(size=(400, 3))] * image_count, SampleBudget(1000, 50)
    (sample,) = draw_samples(descriptor_sets, Precomputed(), None, budget, 0, Runner())
    assert len(sample.descriptors) == 1000


def test_too_few_descriptors_error_reports_counts_and_parameter(photo):
    with pytest.raises(ValueError, match="800 words from 10 descriptors: lower n_words"):
        sr.BagOfWords(samples_per_image=10).fit(photo)
