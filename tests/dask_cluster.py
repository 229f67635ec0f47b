"""A real Dask scheduler and workers, each a process that listens on one given address.

Left alone, Dask finds its own address with a socket to a public one, and its HTTP servers
listen on every interface. As a script, this is the `dask` command without that look-up.
Usage: dask_cluster.py HOST ARGUMENTS
"""

import contextlib
import os
import socket
import subprocess
import sys
import time

import distributed.utils

LOOPBACK = "127.0.0.1"


def pin_address(host=LOOPBACK):
    assert hasattr(distributed.utils, "_get_ip"), "Dask has moved its look-up."
    distributed.utils._get_ip = lambda *_, **__: host


class Cluster(contextlib.ExitStack):
    """A scheduler, with no worker yet. Leaving the `with` block ends all processes."""

    def __init__(self, folder, host=LOOPBACK, settings=()):
        super().__init__()
        pin_address(host)
        self.folder, self.workers = folder, []
        self._settings = dict(settings, DASK_TEMPORARY_DIRECTORY=str(folder))
        with socket.create_server((host, 0)) as probe:
            port = probe.getsockname()[1]
        self.address = f"tcp://{host}:{port}"
        self.flags = ["--runner=DaskRunner", f"--dask_client_address={self.address}"]
        self.scheduler = self._start(host, (), "scheduler", f"--port={port}")

    def _start(self, host, prefix, *arguments, **environment):
        command = [*prefix, sys.executable, __file__, host, *arguments]
        command += [f"--host={host}", "--no-dashboard", f"--dashboard-address={host}:0"]
        with open(self.folder / "dask.log", "a") as log:
            process = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=os.environ | self._settings | environment,
            )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def add_worker(self, memory="2GB", host=LOOPBACK, prefix=(), **environment):
        """No nanny watches it, so the process is the worker itself."""
        flags = ["--nthreads=1", "--no-nanny", f"--memory-limit={memory}"]
        # A nanny would set this, so that freed memory goes back to the system.
        environment["MALLOC_TRIM_THRESHOLD_"] = "65536"
        worker = self._start(
            host, prefix, "worker", self.address, *flags, **environment
        )
        self.workers.append(worker)
        return worker

    def client(self):
        return distributed.Client(self.address, timeout=120, set_as_default=False)

    def wait_for_workers(self):
        """Until the scheduler knows just those that are alive."""
        alive = sum(worker.poll() is None for worker in self.workers)
        deadline = time.monotonic() + 120
        with self.client() as client:
            while len(client.nthreads()) != alive:
                assert time.monotonic() < deadline, f"See {self.folder}/dask.log."
                time.sleep(0.1)


if __name__ == "__main__":
    from dask.__main__ import main

    pin_address(sys.argv.pop(1))
    main()
