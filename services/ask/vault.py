"""The vault: it keeps a result token while its process may die, and never in plain text."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeVar

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from stateledger.engine import Refused, Unavailable
from stateledger.engine.host.local_files import Lock
from stateledger.eventstore.extras import require_extra
from stateledger.eventstore.files import sync_directory, write_atomically
from stateledger.eventstore.values import bad_value, check_id, printable, show
from stateledger.services.paths import configured_path

from .tokens import hash_of, new_token

KEY_FILE_VARIABLE = "STATELEDGER_VAULT_KEY_FILE"
DIRECTORY_VARIABLE = "STATELEDGER_VAULT_DIR"
_LEAST_KEY_BYTES, _MOST_KEY_BYTES = 32, 1 << 20
_NONCE_BYTES = 12
_LOCK_WAIT_S = 120
_SERVICE = "stateledger"
# Listed, so that a back end that nobody here has looked at fails closed.
_OS_STORES = ("SecretService", "libsecret", "kwallet", "macOS", "Windows")
_USE_A_FILE = (
    "to use an encrypted file, as in CI or a container:\n"
    # With `set -C`, as whoever only forgot the export would replace their key and lose each token.
    "    (umask 077; set -C; head -c 32 /dev/urandom > ~/.stateledger-vault.key)\n"
    f"    export {KEY_FILE_VARIABLE}=~/.stateledger-vault.key"
)
_SET_UP = f"to use the OS store, start your keyring and unlock it\n  {_USE_A_FILE}"

T = TypeVar("T")


class Store(Protocol):
    def read(self, name: str) -> str | None: ...

    def write(self, name: str, secret: str) -> None: ...

    def remove(self, name: str) -> bool: ...


class Vault:
    """From `open_vault`. Any number of threads and processes may share one."""

    def __init__(self, store: Store, directory: Path) -> None:
        self._store = store
        self._directory = directory

    def validate(self) -> None:
        """Prove that this user can save, read back and delete a record. Raises `Unavailable`."""
        id = f"probe-{os.urandom(12).hex()}"
        self.save(id, new_token())
        if not self.delete(id) or self.load(id) is not None:
            raise _failed("a test record could not be deleted")

    def save(self, interaction_id: str, token: str) -> None:
        """Returns once it has been read back. The same again is fine; another is a `conflict`."""
        if type(token) is not str or not token or not token.isprintable():
            raise bad_value("token", "must be printable text")
        name = _name(interaction_id)

        def write_if_absent() -> None:
            known = self._store.read(name)
            if known is None:
                self._store.write(name, token)
                if self._store.read(name) != token:
                    raise _failed("what was saved did not read back")
            elif known != token:
                problem = f"the vault already holds another token for {show(interaction_id)}"
                raise Refused("conflict", problem)

        self._locked(write_if_absent)

    def load(self, interaction_id: str) -> str | None:
        with _reporting():
            return self._store.read(_name(interaction_id))

    def delete(self, interaction_id: str) -> bool:
        """False if there was no such record."""
        return self._locked(lambda: self._store.remove(_name(interaction_id)))

    def _locked(self, work: Callable[[], T]) -> T:
        """An OS store has no way to write only if absent."""
        with _reporting(), Lock(self._directory / "lock") as lock:
            _make_directory(self._directory)
            if not lock.acquire(_LOCK_WAIT_S):
                raise _failed(f"another process has held it for {_LOCK_WAIT_S} s")
            return work()


def open_vault() -> Vault:
    """The encrypted file if its key is named, else the OS store. Raises `no_vault`."""
    key_file, directory = os.environ.get(KEY_FILE_VARIABLE), _directory()
    return Vault(EncryptedFiles(directory, key_file) if key_file else OsStore(), directory)


class EncryptedFiles:
    """A file for each token: a nonce, then AES-256-GCM with the file's name as associated data."""

    def __init__(self, directory: Path, key_file: str) -> None:
        self._directory = directory
        where = f"{KEY_FILE_VARIABLE} names {printable(key_file)}"
        try:
            with open(configured_path(key_file), "rb") as file:
                key = file.read(_MOST_KEY_BYTES + 1)
        except OSError as error:
            raise _no_vault(f"{where}: {error.strerror}") from None
        if not _LEAST_KEY_BYTES <= len(key) <= _MOST_KEY_BYTES:
            raise _no_vault(f"{where}, which must hold from 32 bytes to 1 MiB, all random")
        self._cipher = AESGCM(HKDF(SHA256(), 32, None, b"stateledger/vault/v1").derive(key))

    def read(self, name: str) -> str | None:
        try:
            sealed = (self._directory / name).read_bytes()
        except FileNotFoundError:
            return None
        nonce, body = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        try:
            return self._cipher.decrypt(nonce, body, name.encode()).decode()
        except (InvalidTag, ValueError):
            problem = f"{self._directory / name} is damaged, or was saved under another key"
            raise _failed(problem) from None

    def write(self, name: str, secret: str) -> None:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + self._cipher.encrypt(nonce, secret.encode(), name.encode())
        write_atomically(self._directory / name, sealed, private=True)

    def remove(self, name: str) -> bool:
        try:
            (self._directory / name).unlink()
        except FileNotFoundError:
            return False
        sync_directory(self._directory)
        return True


class OsStore:
    def __init__(self) -> None:
        try:
            require_extra("vault", "keeping a result token in the OS store")
        except Unavailable as error:
            error.message += f"\n  {_USE_A_FILE}"
            raise
        import keyring

        try:
            chosen = keyring.get_keyring()
            # A chain would fall through to whatever comes last, which may be a plain file.
            backends = getattr(chosen, "backends", [chosen])
        except Exception as error:
            raise _no_vault(f"keyring can't load its back end ({_reason(error)})") from None
        safe = [f"keyring.backends.{name}" for name in _OS_STORES]
        self._backend = next((each for each in backends if type(each).__module__ in safe), None)
        if self._backend is None:
            found = f"{type(chosen).__module__}.{type(chosen).__name__}"
            raise _no_vault(f"keyring offers only {found}, which is no store of the OS")

    def read(self, name: str) -> str | None:
        secret: str | None = self._call("get_password", name)
        return secret

    def write(self, name: str, secret: str) -> None:
        self._call("set_password", name, secret)

    def remove(self, name: str) -> bool:
        if self.read(name) is None:
            return False
        self._call("delete_password", name)
        return True

    def _call(self, method: str, name: str, *secret: str) -> Any:
        try:
            return getattr(self._backend, method)(_SERVICE, name, *secret)
        except Exception as error:  # Each platform's library raises errors of its own.
            reason = type(error).__name__ if secret else _reason(error)
            raise _failed(f"the OS store refused ({reason})\n  {_SET_UP}") from None


def _name(interaction_id: str) -> str:
    check_id(interaction_id)
    return hash_of(interaction_id)


def _directory() -> Path:
    if chosen := os.environ.get(DIRECTORY_VARIABLE):
        return configured_path(chosen).absolute()
    return state_directory() / "vault"


def state_directory() -> Path:
    state = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_STATE_HOME")
    try:
        return configured_path(state or Path.home() / ".local" / "state") / "stateledger"
    except RuntimeError:
        raise _failed(f"this user has no home; set {DIRECTORY_VARIABLE}") from None


def _make_directory(path: Path) -> None:
    """Each new level is synced, or a power cut could take the tokens with it."""
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync_directory(path.parent)


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"{error.filename or 'its directory'}: {error.strerror}"
        raise _failed(f"{problem}; {DIRECTORY_VARIABLE} chooses another directory") from None


def _reason(error: Exception) -> str:
    return printable(f"{type(error).__name__}: {error}")


def _failed(problem: str) -> Unavailable:
    return Unavailable("vault_failed", f"the token vault failed: {problem}")


def _no_vault(problem: str) -> Unavailable:
    reason = f"there is no safe place for a result token: {problem}"
    return Unavailable("no_vault", f"{reason}\n  {_SET_UP}", reasons=[reason])
