"""A throwaway PostgreSQL server, on a socket of its own, and a proxy that cuts connections."""

import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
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

    def restore(self, copy):
        """Run on from a copy of `data`, as after a restore or a failover."""
        self.stop(crash=True)
        shutil.rmtree(self.data)
        copy.rename(self.data)
        if self._as:
            for path in (self.data, *self.data.rglob("*")):
                os.chown(path, 65534, 65534)
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop(crash=True)
        shutil.rmtree(self.home)


class Proxy:
    """Stands on a free loopback port before `server`.

    `fate` is given each message of a client that has logged in, and says what becomes of it:
    None passes it. The rest hang up on the client: "unsent" at once, "half" after passing half,
    "unanswered" once the server has answered, and "late" with the message kept for `deliver`.
    """

    def __init__(self, server):
        self.fate = lambda message: None
        self.is_down = False
        self.cuts = []
        self._target = f"{server.home}/.s.PGSQL.{PORT}"
        self._late = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        place = f"port={self._listener.getsockname()[1]} sslmode=disable gssencmode=disable"
        self.dsn = server.dsn(host="127.0.0.1").replace(f"port={PORT}", place)
        threading.Thread(target=self._accept, daemon=True).start()

    def deliver(self):
        """Returns once the server has dealt with what was held up."""
        while self._late:
            upstream, message = self._late.pop()
            with upstream, suppress(OSError):
                upstream.sendall(message)
                upstream.shutdown(socket.SHUT_WR)
                while upstream.recv(1 << 16):
                    pass

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.deliver()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as upstream, suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            upstream.connect(self._target)
            while not self.is_down:
                source = select.select([client, upstream], [], [])[0][0]
                if not (message := source.recv(1 << 20)):
                    return None
                # Parse and Bind begin a trip.
                if source is client and message[:1] in b"PB" and (fate := self.fate(message)):
                    self.cuts.append(fate)
                    return self._cut(fate, message, upstream)
                (upstream if source is client else client).sendall(message)
        return None

    def _cut(self, fate, message, upstream):
        if fate == "half":
            upstream.sendall(message[: len(message) // 2])
        elif fate == "unanswered":
            upstream.sendall(message)
            upstream.recv(1)
        elif fate == "late":
            self._late.append((upstream.dup(), message))
