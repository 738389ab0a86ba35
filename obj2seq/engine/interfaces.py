"""Telling gloo which network interface reaches the other processes.

Left alone, gloo listens where the host's name resolves to. On Debian and Ubuntu that is a loopback address,
which no other machine can reach (pytorch#68726).
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import torch.distributed as dist

_VARIABLE = "GLOO_SOCKET_IFNAME"
_LOOPBACK = "127.0.0.1"


def _own_address(peer: str) -> str:
    """The address from which this machine reaches `peer`. Connecting a UDP socket sends nothing."""
    family, kind, _, _, address = socket.getaddrinfo(peer, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return probe.getsockname()[0]


def _shared_address(store: dist.Store, rank: int, count: int) -> str:
    """The first machine may know itself only by a loopback address, so it asks where the others are."""
    own = _own_address(os.environ["MASTER_ADDR"])
    store.set(str(rank), own)
    addresses = [store.get(str(other)).decode() for other in range(count)]
    outside = [address for address in addresses if not ip_address(address).is_loopback]
    return _own_address(outside[0]) if outside and own not in outside else own


def _name_interface(address: str) -> None:
    import psutil

    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ[_VARIABLE] = name


@contextmanager
def reachable_interface() -> Iterator[None]:
    """For the time in which the processes first meet. A choice of the user's stands."""
    count = int(os.environ.get("WORLD_SIZE", 1))
    if count == 1 or _VARIABLE in os.environ or dist.is_initialized():
        yield
    elif count == int(os.environ.get("LOCAL_WORLD_SIZE", 0)):
        _name_interface(_LOOPBACK)
        yield
    else:
        # The store has to live until every process has read it, which they have once they have met.
        store, rank, _ = next(dist.rendezvous("env://"))
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
        _name_interface(_shared_address(dist.PrefixStore(f"obj2seq/{attempt}", store), rank, count))
        yield
