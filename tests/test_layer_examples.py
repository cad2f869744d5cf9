"""Runs the examples of GCN, GAT and GINE, briefly."""

import pytest
import torch

from tests.test_examples import score  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize("model", ["gcn", "gat"])
def test_gcn_and_gat_learn(score, model):
    assert 0.8 < score("gcn_and_gat", model, "--epochs", 10) <= 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_gine_learns_with_one_compilation(score, monkeypatch):
    programs, compile_ = [], torch.compile

    def count(program, inputs):
        programs.append(program)
        return program

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda model, **options: compile_(model, **options | {"backend": count}))
    assert 0.9 < score("molecules", "--epochs", 4) <= 1
    assert len(programs) == 1
