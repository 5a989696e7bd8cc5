import os
import sys
from pathlib import Path

import pytest


def test_a_connection_beyond_loopback_is_refused_and_written_down():
    # Only the event that precedes a connection is raised, so nothing is sent even if the guard is broken.
    with pytest.raises(ConnectionRefusedError):
        sys.audit("socket.connect", None, ("192.0.2.1", 443))
    log = Path(os.environ["STRAY_CONNECTIONS"])
    assert "192.0.2.1" in log.read_text()
    log.unlink()
