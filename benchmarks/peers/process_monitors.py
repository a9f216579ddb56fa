"""The usual monitors of an industrial process. Each is fitted to healthy recordings, and gives a score for each row."""

import numpy as np
from scipy.spatial import KDTree

EXPLAINED = 0.9


def stacked(rows, lags):
    padded = np.vstack([rows[:1]] * lags + [rows])
    return np.hstack([padded[lag : lag + len(rows)] for lag in range(lags + 1)])


def standardiser(recordings, lags):
    known = np.vstack([stacked(rows, lags) for rows in recordings])
    mean, spread = known.mean(axis=0), known.std(axis=0) + 1e-12
    return (known - mean) / spread, lambda rows: (stacked(rows, lags) - mean) / spread


def pca(recordings, lags=0):
    """The greater of Hotelling's T2 and the squared residual Q, each as a share of its 99th percentile."""
    known, standardised = standardiser(recordings, lags)
    variances, axes = (each[..., ::-1] for each in np.linalg.eigh(np.cov(known.T)))
    kept = min(len(variances) - 1, 1 + np.searchsorted(np.cumsum(variances) / variances.sum(), EXPLAINED))

    def statistics(points):
        squares = (points @ axes) ** 2
        return np.column_stack([(squares[:, :kept] / variances[:kept]).sum(axis=1), squares[:, kept:].sum(axis=1)])

    limits = np.quantile(statistics(known), 0.99, axis=0)
    return lambda rows: (statistics(standardised(rows)) / limits).max(axis=1)


def nearest_neighbour(recordings):
    known, standardised = standardiser(recordings, 0)
    tree = KDTree(known)
    return lambda rows: tree.query(standardised(rows))[0]


PEERS = {"PCA": pca, "dynamic PCA": lambda recordings: pca(recordings, lags=2), "nearest neighbour": nearest_neighbour}
