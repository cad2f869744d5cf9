"""Runs the examples that rank links among all nodes. Each prints its baseline's score, and then its model's."""

import pytest

pytest.importorskip("tqdm")

from examples import knowledge_graph, recommender


@pytest.fixture
def lines(monkeypatch, capsys):
    def run(example, *arguments):
        monkeypatch.setattr("sys.argv", ["example", *map(str, arguments)])
        monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)  # its thread would outlive the test
        example.main()
        *others, baseline, model = capsys.readouterr().out.splitlines()
        return others, float(baseline.split()[-1]), float(model.split()[-1])

    return run


def test_a_knowledge_graph_is_completed(lines):
    _, baseline, model = lines(knowledge_graph)
    assert model > 2 * baseline


def test_a_new_film_gets_its_directors_actors(lines):
    (answer,), baseline, model = lines(recommender, "--epochs", 4)
    assert answer.count("Christopher Nolan's actor") == 5
    assert model > 5 * baseline


def test_random_casts_cannot_be_told(lines, monkeypatch):
    recommender.random.seed(0)
    films = recommender.generated_films()
    for film in films.values():
        film["actor"] = [f"actor {number}" for number in recommender.random.sample(range(320), 3)]
    monkeypatch.setattr(recommender, "generated_films", lambda: films)
    assert lines(recommender, "--epochs", 4)[2] < 0.05  # chance among 320 is 0.02


def test_real_films(lines, data_dir):
    _, baseline, model = lines(recommender, "--data", data_dir / "edges/movie_metadata.csv.gz", "--epochs", 4)
    assert model > 1.3 * baseline
