"""Refuses, and writes down, any connection beyond loopback. On PYTHONPATH it guards child processes too."""

import ipaddress
import os
import sys


def _is_local(host):
    if host in (None, "", "localhost", b"localhost"):
        return True
    try:
        return ipaddress.ip_address(host.decode() if isinstance(host, bytes) else host).is_loopback
    except ValueError:
        return False


def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not _is_local(host):
        if log := os.environ.get("STRAY_CONNECTIONS"):
            with open(log, "a") as file:  # noqa: PTH123
                file.write(f"{host} from {sys.argv}\n")
        raise ConnectionRefusedError(f"tests may not reach {host}")


sys.addaudithook(guard)
