"""Generated tables. None of this is real survey data."""

import numpy as np


def generate_continuous(row_count, column_count=44, k=8, spread=0.4, part=0):
    """Return (rows, labels) for k overlapping Gaussian clusters with sizes in the ratio 1 : 2 : … : k.

    Each value of `part` draws different rows from the same clusters.
    """
    centers = np.random.default_rng(0).normal(0, spread, (k, column_count))
    rng, relative_sizes = np.random.default_rng(part + 1), np.arange(1, k + 1)
    labels = rng.choice(k, row_count, p=relative_sizes / relative_sizes.sum())
    rows = rng.standard_normal((row_count, column_count))
    rows += centers[labels]
    return rows, labels


def generate_survey(row_count, column_count=44, k=8, part=0):
    """The same clusters, rounded to a five-point scale."""
    rows, labels = generate_continuous(row_count, column_count, k, part=part)
    return _round_to_likert(rows), labels


def _round_to_likert(rows):
    return np.clip(np.rint(3 + rows), 1, 5).astype(np.int32)


def standardize(rows):
    return (rows - rows.mean(axis=0)) / rows.std(axis=0, ddof=1)


def make_generator(generate, row_count, *shape, label_column=None):
    """Return a `Case.generate_data` function. The true labels are included if `label_column` is set."""

    def generate_data():
        matrix, labels = generate(row_count, *shape)
        return matrix, {label_column: labels} if label_column else {}

    return generate_data


def make_shaped_generator(kind, row_count, column_count, k=8):
    """Like `make_generator`, for the distribution `kind`. The true labels are the column `cluster`."""

    def generate_data():
        matrix, labels = generate_continuous(row_count, column_count, k, spread=0.0 if kind == "unclustered" else 1.0)
        if kind == "five-point":
            matrix = _round_to_likert(matrix)
        elif kind == "binary":
            matrix = (matrix > 0).astype(np.int32)
        elif kind == "duplicated":
            matrix = matrix[np.random.default_rng(0).zipf(1.5, row_count) % 2000]
        elif kind == "sorted":
            order = np.lexsort((matrix[:, 0], labels))
            matrix, labels = matrix[order], labels[order]
        return matrix, {"cluster": labels}

    return generate_data


GENERATORS = {"survey": generate_survey, "continuous": generate_continuous}
