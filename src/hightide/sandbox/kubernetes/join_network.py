"""`python join_network.py USER_FD NETWORK_FD PROGRAM…` enters two namespaces and becomes the program.

Bubblewrap can make a network namespace but cannot join one.
"""

import ctypes
import os
import signal
import sys


def main(user: str, network: str, *command: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    for descriptor in (int(user), int(network)):
        if libc.setns(descriptor, 0):
            sys.exit(f"cannot join the pod's network: {os.strerror(ctypes.get_errno())}")
        os.close(descriptor)
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
