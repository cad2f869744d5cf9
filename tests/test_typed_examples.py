import random

import pytest
import torch

pytest.importorskip("tqdm")

from examples import heterogeneous, temporal


def run(example, monkeypatch, capsys):
    """The baseline's score and the model's."""
    monkeypatch.setattr("sys.argv", ["example"])
    example.main()
    return [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize("example", [heterogeneous, temporal])
def test_the_model_beats_the_baseline(example, monkeypatch, capsys):
    baseline, model = run(example, monkeypatch, capsys)
    assert model > baseline + 0.05


def test_random_genres_cannot_be_told(monkeypatch, capsys):
    films = heterogeneous.generated_films
    monkeypatch.setattr(heterogeneous, "generated_films", lambda: [(random.randrange(3), each[1]) for each in films()])
    assert run(heterogeneous, monkeypatch, capsys)[1] < 0.45  # chance is a third


def test_random_receivers_cannot_be_told(monkeypatch, capsys):
    messages = *torch.randint(150, (2, 1500)), torch.arange(1500) // 3
    monkeypatch.setattr(temporal, "generated_messages", lambda: messages)
    assert run(temporal, monkeypatch, capsys)[1] < 0.23  # chance among 21 is 0.17
