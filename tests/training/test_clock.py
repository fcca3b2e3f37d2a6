import pytest
import shops

from trierec.training import clock as clocks
from trierec.training.clock import Clock


@pytest.mark.parametrize(("seconds_a_chunk", "left"), [(1, 90), (10, 100)])
def test_long_encoding_is_announced_early_and_left_out_of_the_budget(monkeypatch, caplog, seconds_a_chunk, left):
    now, warned_at = [0.0], []
    monkeypatch.setattr(clocks.time, "monotonic", lambda: now[0])
    clock = Clock(100, started=0.0)
    with clock.encoding(lambda *_: None) as progress:
        for chunk in range(11):
            now[0] = chunk * seconds_a_chunk
            progress("Embedding", chunk, 10)
            warned_at += [chunk] * ("the budget starts after it" in caplog.text)
    assert clock.take("all") == pytest.approx(0.9 * left)
    assert warned_at[:1] == ([2] if left == 100 else [])


def test_a_hopeless_budget_is_announced_and_tests_on_a_sample_unless_told_otherwise(caplog):
    log, brief = shops.planted(users=700), {"training.minutes": 1e-4, "training.epochs": None}
    brief |= {"data.split": "leave-one-out"}
    assert shops.fit(log, settings=brief).evaluate()["users"][0] == 300
    assert "will probably be overrun" in caplog.text
    assert shops.fit(log, settings=brief | {"search.test_users": 1000}).evaluate()["users"][0] == 700
