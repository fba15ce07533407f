import torch

from mmdet_gbd.benchmark import measure


def test_the_allocator_is_set_before_either_contender_runs(monkeypatch):
    calls = []
    monkeypatch.setattr(measure, "_SHORTEST_SAMPLE", 1e-3)
    monkeypatch.setattr(measure, "keep_freed_memory", lambda: calls.append("allocator"))
    names = ("plain", "ours")
    contenders = [measure.Contender(name, lambda name=name: calls.append(name), [], torch.float32) for name in names]
    measure.measure_in_turns(contenders, torch.device("cpu"), repeats=1)
    assert list(dict.fromkeys(calls)) == ["allocator", *names]
