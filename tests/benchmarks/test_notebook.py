from benchmarks.notebook import coverage


def test_intervals_that_stop_when_precise_cover_a_normal_mean():
    shares = [share for name, share in coverage(1000).items() if name.startswith("normal")]
    assert len(shares) == 3
    assert all(0.93 <= share <= 0.97 for share in shares)
