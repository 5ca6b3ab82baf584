"""A throwaway PostgreSQL server, for the tests and the benchmark. It listens on its own socket."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from glob import glob
from pathlib import Path

PASSWORD = "pw-7c1e94d2b6"
PORT = 1
"""It only names the socket. No server that a machine already has would answer to it."""


def programs():
    """The directory of the server's programs, or None."""
    found = shutil.which("initdb") or max(glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Server:
    def __init__(self, parent=None, *, durable=False):
        """Without `durable` it does not sync, which only a crash of the whole machine shows."""
        self.home = Path(tempfile.mkdtemp(prefix="pg-", dir=parent))
        self.data = self.home / "data"
        self._durable = durable
        self._process = None
        # PostgreSQL refuses to run as root.
        self._as = {"user": 65534, "group": 65534, "extra_groups": []} if not os.getuid() else {}
        (self.home / "password").write_text(PASSWORD)
        if self._as:
            for path in (self.home, self.home / "password"):
                os.chown(path, 65534, 65534)
        options = ["-U", "owner", "--pwfile=password", "-A", "password", "-E", "UTF8", "-N"]
        command = [programs() / "initdb", "-D", self.data, "--no-locale", *options]
        subprocess.run(command, cwd=self.home, check=True, capture_output=True, **self._as)
        self.start()

    def dsn(self, database="postgres", user="owner", password=PASSWORD, host=None):
        place = f"host={host or self.home} port={PORT} dbname={database}"
        return f"{place} user={user} password={password}"

    def sql(self, statement, *parameters, database="postgres"):
        import psycopg

        with psycopg.connect(self.dsn(database), autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else cursor.rowcount

    def start(self):
        import psycopg

        options = ["-k", self.home, "-p", str(PORT), "-c", "listen_addresses="]
        options += [] if self._durable else ["-F", "-c", "shared_buffers=16MB"]
        with open(self.home / "log", "ab") as log:
            self._process = subprocess.Popen(
                [programs() / "postgres", "-D", self.data, *options],
                cwd=self.home, stdout=log, stderr=log, **self._as,
            )  # fmt: skip
        while self._process.poll() is None:
            with suppress(psycopg.OperationalError):
                self.sql("SELECT 1")
                return
            time.sleep(0.02)
        raise RuntimeError((self.home / "log").read_text())

    def stop(self, *, crash=False):
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()
            self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop(crash=True)
        shutil.rmtree(self.home)
