from conftest import ROOT


def test_the_reading_benchmark_times_every_case(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import reading

    monkeypatch.setattr(reading, "FEW", 20)
    monkeypatch.setattr(reading, "MANY", 40)
    monkeypatch.setattr(reading.log, "setLevel", lambda _: None)  # Later tests read the log.
    assert [line.split(", 20 and 40")[0] for line in reading.measure()] == list(reading.CASES)
