import numpy as np
import pytest
from scipy.stats import wishart

import pc_gpu
from bench.accuracy import SETTINGS, causal_learn, distance, ours, score
from tests.problems import exact_correlations, random_dag


def test_the_true_cpdag_is_recovered_as_samples_grow():
    """A Wishart draw is the covariance of n Gaussian samples, without the memory for them."""

    def errors(n, seed):
        rng = np.random.default_rng(seed)
        dag = random_dag(10, 2, rng)
        population = exact_correlations(dag * rng.uniform(0.2, 0.9, dag.shape) * rng.choice([-1, 1], dag.shape))
        sample = pc_gpu.Covariance(wishart(n - 1, population).rvs(random_state=rng), n)
        return distance(pc_gpu.pc(sample, min(0.05, 10 / n)).adjacency.toarray(), dag)

    totals = [sum(errors(n, seed) for seed in range(20)) for n in (50, 1000, 100_000, 10**10)]
    assert totals[0] > totals[1] > totals[2] >= totals[3] == 0


def test_arrows_beat_those_of_causal_learn():
    pytest.importorskip("causallearn")
    mine, theirs = (np.mean([score(method, *setting) for setting in SETTINGS], 0) for method in (ours, causal_learn))
    assert mine[0] <= 0.75 * theirs[0] and mine[1] >= 0.85


def test_simulation_is_seeded_and_follows_its_dag():
    data, dag = pc_gpu.simulate(30, 20_000, seed=1)
    np.testing.assert_array_equal(data, pc_gpu.simulate(30, 20_000, seed=1).data)
    for child, is_parent in enumerate(dag.toarray().T):
        weights = np.linalg.lstsq(data[:, is_parent], data[:, child])[0]
        assert ((abs(weights) > 0.17) & (abs(weights) < 0.93)).all()
        assert np.std(data[:, child] - data[:, is_parent] @ weights) == pytest.approx(1, abs=0.03)
