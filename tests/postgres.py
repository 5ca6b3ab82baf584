"""Throwaway PostgreSQL servers and poolers, on sockets of their own, and a proxy that cuts."""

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

from polling import until

PASSWORD = "pw-7c1e94d2b6"
PORT = 1
"""It only names the socket. No server that a machine already has would answer to it."""
_NOBODY = 65534
# PostgreSQL and PgBouncer refuse to run as root.
_UNPRIVILEGED = {} if os.getuid() else {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}


def programs():
    """The directory of the server's programs, or None."""
    found = shutil.which("initdb") or max(glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def pgbouncer():
    """The pooler's program, or None."""
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def _new_home(parent=None):
    home = Path(tempfile.mkdtemp(prefix="pg-", dir=parent))
    if _UNPRIVILEGED:
        os.chown(home, _NOBODY, _NOBODY)
    return home


def _spawn(command, home):
    with open(home / "log", "ab") as log:
        return subprocess.Popen(command, cwd=home, stdout=log, stderr=log, **_UNPRIVILEGED)


def _await_answer(process, dsn, home):
    import psycopg

    while process.poll() is None:
        with suppress(psycopg.OperationalError):
            psycopg.connect(dsn).close()
            return
        time.sleep(0.02)
    raise RuntimeError((home / "log").read_text())


class Server:
    def __init__(self, parent=None, *, durable=False, standby_of=None):
        """Without `durable` it does not sync, which only a crash of the whole machine shows."""
        self.home = _new_home(parent)
        self.data = self.home / "data"
        self._durable = durable
        self._process = None
        (self.home / "password").write_text(PASSWORD)
        (self.home / "password").chmod(0o644)
        if standby_of is None:
            options = ["-U", "owner", "--pwfile=password", "-A", "password", "-E", "UTF8"]
            command = [programs() / "initdb", "--no-locale", *options]
        else:
            command = [programs() / "pg_basebackup", "-d", standby_of.dsn(), "-R", "-c", "fast"]
        command += ["-N", "-D", self.data]
        subprocess.run(command, cwd=self.home, check=True, capture_output=True, **_UNPRIVILEGED)
        self.start()

    @property
    def is_running(self):
        return self._process is not None

    def dsn(self, database="postgres", user="owner", password=PASSWORD, host=None):
        place = f"host={host or self.home} port={PORT} dbname={database}"
        return f"{place} user={user} password={password}"

    def sql(self, statement, *parameters, database="postgres"):
        import psycopg

        with psycopg.connect(self.dsn(database), autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else cursor.rowcount

    def start(self):
        options = ["-k", self.home, "-p", str(PORT), "-c", "listen_addresses="]
        options += [] if self._durable else ["-F", "-c", "shared_buffers=16MB"]
        self._process = _spawn([programs() / "postgres", "-D", self.data, *options], self.home)
        _await_answer(self._process, self.dsn(), self.home)

    def configure(self, name, value):
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        until(lambda: self.sql("SELECT current_setting(%s)", name) == [(value,)])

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
        if _UNPRIVILEGED:
            for path in (self.data, *self.data.rglob("*")):
                os.chown(path, _NOBODY, _NOBODY)
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop(crash=True)
        shutil.rmtree(self.home)


class Pair:
    """A primary with a synchronous standby. `dsn` names both, so a client follows a failover.

    Stop and start `primary` and `standby` as any `Server`. While the standby is stopped, commits
    wait for it. After `fail_over` the primary is alone, until `add_standby`.
    """

    def __init__(self, parent=None, *, durable=False):
        self._parent, self._durable = parent, durable
        self.primary = Server(parent, durable=durable)
        self.standby = None
        self.home = _new_home(parent)
        # The names stay while the servers behind them change.
        self._places = [self.home / "a", self.home / "b"]
        self._places[0].symlink_to(self.primary.home)
        self.primary.configure("wal_keep_size", "256MB")
        self.primary.configure("wal_retrieve_retry_interval", "50ms")
        self.add_standby()

    def dsn(self, *arguments, **options):
        return self.primary.dsn(*arguments, host=",".join(map(str, self._places)), **options)

    def sql(self, *arguments, **options):
        return self.primary.sql(*arguments, **options)

    def add_standby(self):
        self.standby = Server(self._parent, durable=self._durable, standby_of=self.primary)
        self._places[1].unlink(missing_ok=True)
        self._places[1].symlink_to(self.standby.home)
        self.primary.configure("synchronous_standby_names", "*")
        until(lambda: self.sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))

    def waiting(self):
        """The process ids of the sessions whose commits wait for the standby."""
        rows = self.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        return [pid for (pid,) in rows]

    def fail_over(self):
        """The primary is lost for good, with whatever the standby has not received."""
        self.primary.__exit__()
        self.primary, self.standby = self.standby, None
        self._places.reverse()
        if not self.primary.is_running:
            self.primary.start()
        self.primary.configure("synchronous_standby_names", "")
        assert self.sql("SELECT pg_promote()") == [(True,)]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for server in filter(None, (self.standby, self.primary)):
            server.__exit__()
        shutil.rmtree(self.home)


class Pooler:
    """PgBouncer before `server`. `settings` are lines of its configuration, like `pool_mode`."""

    def __init__(self, server, **settings):
        self.home = _new_home()
        self.dsn = server.dsn(host=self.home)
        settings |= {"unix_socket_dir": self.home, "listen_port": PORT}
        settings |= {"auth_type": "plain", "auth_file": "users"}
        lines = ["[databases]", f"* = host={server.home} port={PORT}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        files = {"pgbouncer.ini": "\n".join(lines), "users": f'"owner" "{PASSWORD}"'}
        for name, text in files.items():
            (self.home / name).write_text(f"{text}\n")
            (self.home / name).chmod(0o644)
        self._process = _spawn([pgbouncer(), "pgbouncer.ini"], self.home)
        _await_answer(self._process, self.dsn, self.home)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()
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
