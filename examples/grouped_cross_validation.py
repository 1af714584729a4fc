"""Cross-validate with scikit-learn, keeping each group of images in one fold.

Usage: python examples/grouped_cross_validation.py TABLE.csv [--folds 5]

TABLE.csv has the columns path (relative to the table), label and group, such as a patient ID.
"""

import argparse
import csv
from pathlib import Path

import scenerec_rs as sr
import sklearn
from sklearn.model_selection import StratifiedGroupKFold, cross_val_score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path, help="a CSV file with the columns path, label, group")
    parser.add_argument("--folds", type=int, default=5, help="number of folds")
    arguments = parser.parse_args()

    with arguments.table.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    paths = [arguments.table.parent / row["path"] for row in rows]
    labels = [row["label"] for row in rows]
    groups = [row["group"] for row in rows]

    # SceneClassifier.fit also needs `groups`, for the inner folds that select settings and
    # calibrate probabilities. Without metadata routing, only the splitter receives them.
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(
            sr.SceneClassifier(random_state=0).set_fit_request(groups=True),
            paths,
            labels,
            cv=StratifiedGroupKFold(arguments.folds, shuffle=True, random_state=0),
            scoring="balanced_accuracy",
            params={"groups": groups},
            error_score="raise",
        )
    print(f"mean per-class accuracy: {scores.mean():.3f} (standard deviation {scores.std():.3f})")


if __name__ == "__main__":
    main()
