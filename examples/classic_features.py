"""Compare tiny images and bags of visual words with the default model.

Usage: python examples/classic_features.py DATASET [--words 200]
"""

import argparse

import scenerec_rs as sr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", help="a directory with one subdirectory per class")
    parser.add_argument("--words", type=int, default=200, help="vocabulary size")
    arguments = parser.parse_args()

    data = sr.load_dataset(arguments.dataset)
    # A plain histogram: no descriptor position, and 100 descriptors per image for k-means.
    bag_of_words = sr.BagOfWords(arguments.words, xy=False, samples_per_image=100)
    models = {
        "tiny images + 1-NN": sr.SceneClassifier(sr.TinyImage(), sr.Knn(k=1), augment=False),
        "bag of words + 5-NN": sr.SceneClassifier(bag_of_words, sr.Knn(k=5), augment=False),
        "bag of words + SVM": sr.SceneClassifier(bag_of_words, sr.Svm(), augment=False),
        "default model": sr.SceneClassifier(),
    }
    print(f"{'method':<22}mean per-class accuracy")
    for name, model in models.items():
        model.set_params(random_state=0)
        model.fit(data.train.paths, data.train.labels, groups=data.train.groups)
        evaluation = sr.evaluate(model, data.test.paths, data.test.labels)
        print(f"{name:<22}{evaluation.mean_class_accuracy:.3f}")


if __name__ == "__main__":
    main()
