"""A process that SIGKILL ends at a crash point. Its arguments are CONFIG COMMAND WRITE NTH WHEN."""

import os
import signal
import sys

from hightide.state import store
from tests import rig
from tests.sandbox.reliability.harness import COMMANDS, Point, Wire


class Fatal(Wire):
    def is_due(self, point):
        if point == self.point:
            os.kill(os.getpid(), signal.SIGKILL)
        return False


if __name__ == "__main__":
    store.SHORTEST_LEASE_SECONDS = 3
    name, command, write, nth, when = sys.argv[1:]
    Fatal(rig.session_of(rig.bundled(name)), Point(write, int(nth), when)).play(COMMANDS[command])
