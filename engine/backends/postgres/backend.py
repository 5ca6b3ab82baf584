"""The backend of a shared ledger: it asks the database before each read and each commit."""

import os
from collections.abc import Iterator, Sequence

from stateledger.eventstore.blocks import surely_ended
from stateledger.eventstore.errors import Unavailable

from ...host.replica_marks import BEHIND_FILE
from ...host.waiting import Deadline
from ...model.instance import Instance
from ...store.port import Outcome, Reads, Request
from ...store.reader import Reader
from ..authority.session import SessionFiles
from ..committer import Committer
from ..local_copy import CachedState, LocalCopy
from .following import Follower
from .keys import ReplicaKeys
from .replica import Replica

_SERVICE_WAIT_S = 5.0


class PostgresBackend:
    def __init__(self, local: LocalCopy) -> None:
        path = local.environment.path
        self.local = local
        self._files = SessionFiles(path)
        self._replica = Replica(local.environment)
        self._follower = Follower(self._replica)
        self.committer = Committer(
            local.environment,
            local.time,
            state=CachedState(local.contents),
            keys=ReplicaKeys(path),
            transactions=self._replica,
        )
        self.stage, self.now = local.contents.stage, local.now

    def submit(self, requests: Sequence[Request]) -> list[Outcome]:
        self.local.check_open()
        return self.committer.submit(requests)

    def find(self, machine: str, id: str) -> Instance | None:
        return self.caught_up().find(machine, id)

    @surely_ended
    def read(self) -> Iterator[Reader]:
        with self.caught_up().read() as reader:
            yield reader

    def caught_up(self) -> Reads:
        self.local.check_open()
        if self._files.is_serving():
            self._wait_for_service()
        else:
            self._replica.catch_up()
        return self.local

    def head(self) -> bytes | None:
        self.local.check_open()
        if not self._files.is_serving():
            self._follower.follow()
        return self.local.head()

    def notices(self) -> int | None:
        return None if self._files.is_serving() else self._follower.descriptor()

    def close(self) -> None:
        self._follower.close()
        self._replica.close()
        self.local.close()

    def _wait_for_service(self) -> None:
        """This host alone can write, so its agents need no access to the database."""
        self._replica.check_running()
        deadline = Deadline(_SERVICE_WAIT_S)
        while os.access(self._files.ledger / BEHIND_FILE, os.F_OK):
            if not deadline.pause():
                problem = "the authority service has yet to catch up with its last commit"
                raise Unavailable("database_unreachable", f"{problem}; try again, or use --local")
