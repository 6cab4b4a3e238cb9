from selfknow.jobs import progress


def test_a_log_gets_the_first_state_and_the_last(capsys):
    assert list(progress.progress(range(500), "Counting", mininterval=0)) == list(range(500))
    err = capsys.readouterr().err
    first, last = err.splitlines()
    assert "0/500" in first and "500/500" in last and "\r" not in err


def test_and_a_line_whenever_it_is_due(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    list(progress.progress(range(3), "Counting", mininterval=0, miniters=1))
    assert len(capsys.readouterr().err.splitlines()) == 4
