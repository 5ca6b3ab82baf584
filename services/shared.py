"""Share a ledger through PostgreSQL: publish it, join it, and check the database against it."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import msgspec

from stateledger.engine import Invalid, Ledger, Refused, Unavailable, verify
from stateledger.engine.backends.authority.session import SessionFiles
from stateledger.engine.backends.postgres.comparing import absent_content, compare_log
from stateledger.engine.backends.postgres.database import Newest
from stateledger.engine.backends.postgres.link import Link, Lost, not_there
from stateledger.engine.backends.postgres.pulling import Join, lost_commits, missing_content
from stateledger.engine.backends.postgres.pushing import upload_of
from stateledger.engine.backends.postgres.replica import Replica
from stateledger.engine.backends.replicating import lineage
from stateledger.engine.directory.caches import TABLES
from stateledger.engine.directory.finding import STOPPED
from stateledger.engine.directory.opening import open_checked, refuse_mirror
from stateledger.engine.host.replica_marks import (
    Sharing,
    check_variable,
    is_replica,
    read_sharing,
    write_sharing,
)
from stateledger.engine.store.erasure import last_erasures
from stateledger.engine.store.reader import Reader
from stateledger.engine.store.staging import staged
from stateledger.engine.verification import Progress
from stateledger.engine.verification.policy import Policy
from stateledger.engine.verification.quorum import Quorum
from stateledger.eventstore.blocks import surely_ended
from stateledger.eventstore.content import ContentStore
from stateledger.eventstore.environment import Environment
from stateledger.eventstore.keys import LOG_KEY, Verifier, to_base64
from stateledger.eventstore.telemetry import log
from stateledger.eventstore.text import StrPath
from stateledger.eventstore.transaction import Transaction
from stateledger.eventstore.values import show

__all__ = ["Replicated", "check", "join", "publish"]


class Replicated(msgspec.Struct):
    """The head that a replica and its database agree on."""

    origin: str
    key: str
    """The verifier key to join with: the first since genesis, or since the last fork."""
    size: int
    """The number of records."""
    root: str


def publish(path: StrPath, *, dsn_env: str, progress: Progress | None = None) -> Replicated:
    """Verify a ledger, give the database what it lacks of it, and make the directory a replica.

    It never changes a row. So it also repairs a database that has lost commits, and nothing else.
    """
    check_variable(dsn_env)
    refuse_mirror(Path(path))
    with Ledger.open(path, local=True) as ledger:
        sharing = Sharing(ledger.origin, dsn_env)
    with _replica(Path(path), sharing) as replica:
        if not replica.environment.writable:
            raise Unavailable("read_only", f"the ledger in {path} can't be written by this user")
        with replica.pool.link():  # A wrong address is told before the long part.
            report = verify(path, progress=progress)
        if not report.ok and report.code != STOPPED:  # To publish is the way back from a stop.
            problem = f"the ledger does not verify, so it was not published: {report.error}"
            raise Refused(report.code or "", problem, **report.details | {"seq": report.seq})
        was_there = replica.environment.write(partial(_upload, replica, sharing))
        if was_there:
            _check(replica)
        replica.stop_file.unlink(missing_ok=True)
        done = _describe(replica.environment)
    log(logging.INFO, "published", size=done.size)
    return done


def join(path: StrPath, *, dsn_env: str, trust: str) -> Replicated:
    """Make a replica, in an empty directory, of the ledger that `trust` is a verifier key of.

    It can write once the signing key is copied to its `private/signing.key`.
    """
    check_variable(dsn_env)
    path, sharing = Path(path), Sharing(Verifier.given(trust, LOG_KEY).name, dsn_env)
    with staged(path, "joining") as stage:
        environment = Environment.acquire(stage, TABLES, writable=True, create=True)
        try:
            with closing(Replica(environment, sharing)) as replica:
                replica.catch_up(Join())
            with _reader(environment) as reader:
                Policy(trust, None, None, Quorum((), None)).check_trust(lineage(reader))
            done = _describe(environment)
        finally:
            environment.release()
        # Before the data is in place: a directory without it would take local writes.
        write_sharing(path, sharing)
    log(logging.INFO, "joined", size=done.size)
    return done


def check(path: StrPath) -> Replicated:
    """Compare every row in the database with the replica, which reads each only once otherwise.

    If they differ, the replica stops. If they agree, one that had stopped goes on.
    """
    Ledger.open(path, local=True).close()
    if not is_replica(Path(path)):
        problem = f"the ledger in {path} is not shared; `stateledger shared publish` shares it"
        raise Refused("not_shared", problem)
    with _replica(Path(path), read_sharing(Path(path))) as replica:
        _check(replica)
        replica.stop_file.unlink(missing_ok=True)
        return _describe(replica.environment)


@contextmanager
def _replica(path: Path, sharing: Sharing) -> Iterator[Replica]:
    environment = open_checked(path, readonly=False)
    try:
        with closing(Replica(environment, sharing)) as replica:
            yield replica
    finally:
        environment.release()


@surely_ended
def _reader(environment: Environment) -> Iterator[Reader]:
    with environment.read() as tables:
        yield Reader(tables, ContentStore(environment.path))


def _upload(replica: Replica, sharing: Sharing, tables: Transaction) -> bool:
    """Under the write lock, so no local commit is left behind. Says if some was there before."""
    path, database = replica.environment.path, replica.database
    if SessionFiles(path).exist() and not is_replica(path):
        problem = "an authority service has this ledger's key; stop or recover it, then publish"
        raise Refused("already_active", problem)
    reader = Reader(tables, ContentStore(path))
    if last_erasures(reader.log):
        replica.erasing.expect(0)
    with replica.pool.link() as link:
        database.create_tables(link)
        try:
            newest = compare_log(reader, database, link)
        except Invalid as fault:
            raise _differs(replica, reader, link, fault) from None
        # Marked before the commit: once others can join, this one must not write alone.
        mark = partial(write_sharing, path, sharing)
        try:
            if newest.size >= reader.size:
                mark()
                # An earlier try may have left its commit without the standby's copy.
                has_landed = database.holds(link, Newest(reader.size, reader.log.note()))
            else:
                has_landed = database.append(link, upload_of(reader, newest), mark)
            if not has_landed:
                problem = f"another host wrote to {link.name} meanwhile; nothing was published"
                raise Refused("conflict", problem)
        except Lost as lost:
            message = f"the outcome is unknown: {lost.message}\n  publish it again"
            raise Unavailable("outcome_unknown", message) from None
    return newest.size > 0


def _differs(replica: Replica, reader: Reader, link: Link, fault: Invalid) -> Refused:
    if replica.is_another_ledger(reader.log, link):
        problem = f"{link.name} holds another ledger named {show(replica.database.origin)}"
        return Refused("other_ledger", f"{problem}; nothing was published")
    problem = f"{link.name} differs from this ledger at record {fault.seq}: {fault.message}"
    advice = "nothing was published; docs/operate/scaling.md gives the way back"
    return Refused("diverged", f"{problem}\n  {advice}", finding=fault.code, seq=fault.seq)


def _check(replica: Replica) -> None:
    environment, database = replica.environment, replica.database
    replica.catch_up()
    with _reader(environment) as reader, replica.pool.link() as link:
        with replica.stopping_on_evidence(reader.log, link):
            newest = compare_log(reader, database, link)
            if not newest.size:
                raise not_there(link.name, f"the ledger {show(database.origin)}")
            if newest.size < reader.size:
                raise lost_commits(newest, reader.size)
        absent = absent_content(reader, database, link)
    if absent:
        replica.catch_up()  # It may have been erased meanwhile.
        with (
            _reader(environment) as reader,
            replica.pool.link() as link,
            replica.stopping_on_evidence(reader.log, link),
        ):
            for piece in absent:
                if not reader.entry(piece).erased:
                    raise missing_content(piece)


def _describe(environment: Environment) -> Replicated:
    with _reader(environment) as reader:
        head = reader.log.checkpoint()
        return Replicated(head.origin, lineage(reader).keys[0], head.size, to_base64(head.root))
