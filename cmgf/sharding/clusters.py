"""Starts a Dask cluster on this machine, or reaches one that is running."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import cryptography  # noqa: F401 (Dask would ask for it without naming the extra)
import dask
from distributed import Client, LocalCluster

_LOOPBACK = "127.0.0.1"
_SETTINGS = {
    # Dask opens HTTP ports even without a dashboard. These leave them nothing to serve.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.work-stealing-interval": "100ms",
    # Dask has glibc hand freed memory back at once, and every chunk's arrays then fault it in anew.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**27,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}


@contextmanager
def local_client(workers: int) -> Iterator[Client]:
    """A client of this many single-threaded worker processes, which listen on loopback alone.

    Whoever can talk to Dask can run code, and other users of a machine can reach its loopback.
    So every connection needs a certificate that is made for this cluster.
    """
    with (
        dask.config.set(_SETTINGS),
        TemporaryDirectory(prefix="cmgf-") as folder,
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            security=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
            local_directory=folder,
            # A task's error is raised in the caller, and its log would only repeat it.
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def remote_client(address: str) -> Client:
    """A client of the scheduler at `address`. Certificates come from Dask's configuration."""
    return Client(address, set_as_default=False)
