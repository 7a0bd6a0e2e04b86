import pytest

from benchmarks.notebook import coverage, in_turns


def test_intervals_that_stop_when_precise_cover_a_normal_mean():
    shares = [share for name, share in coverage(1000).items() if name.startswith("normal")]
    assert len(shares) == 3
    assert all(0.93 <= share <= 0.97 for share in shares)


def test_a_script_that_fails_in_its_turn_gives_no_time():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        in_turns(["pass", "1 / 0"])
