import json

import pytest

from hightide.state.windows import Event
from tests.rig import session_of
from tests.sandbox.windows.rig import book, window_config


def test_the_report_blames_hightide_for_a_window_that_nobody_opened(sandbox, cli, tmp_path):
    config = window_config(starts_in=-600, window={"price_per_chip_hour": 2})
    (window,), (cancelled,) = book(config), book(window_config(starts_in=86400))

    def cancel(record):
        record.windows[cancelled.id].timeline = [Event(slice=name, state="gone") for name in cancelled.slices]
        record.windows[cancelled.id].state = "cancelled"

    session_of(config).state.update(cancel)
    done = cli("report", "example-project/test", "--sandbox", "--json", "--html", str(tmp_path / "report.html"))
    (ledger,) = json.loads(done.stdout)["windows"]
    assert (ledger["window"], ledger["so_far"], list(ledger["lost_chip_hours"])) == (window.id, True, ["late"])
    (incident,) = ledger["incidents"]
    assert (incident["cause"], incident["slices"], incident["end"]) == ("late", ["train-0", "train-1"], None)
    assert incident["money"] == pytest.approx(2 * ledger["paid_chip_hours"])
    for text in done.stderr, (tmp_path / "report.html").read_text():
        assert "Incidents so far" in text
        assert "waiting for capacity" not in text
