import pytest

from tests.test_examples import score

__all__ = ["score"]


def test_learns_generated_data(score):
    assert score("subgraphs", "--epochs", 60) > 0.8


@pytest.mark.parametrize("sampler", ["clusters", "nodes", "edges", "walks"])
def test_comes_within_two_points_of_neighbour_sampling_on_cora(score, data_dir, sampler):
    if sampler == "clusters":
        pytest.importorskip("pymetis")
    cora = "--data", data_dir / "planetoid/cora.npz"
    assert score("subgraphs", "--sampler", sampler, *cora) >= score("node_classification", *cora) - 0.02
