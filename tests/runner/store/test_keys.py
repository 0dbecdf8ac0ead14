import base64
from dataclasses import replace

import keyring
import keyring.backend
import keyring.errors
import pytest

from browser_runner.errors import InputError
from browser_runner.settings import load_settings, own_key_file
from browser_runner.store.database import Store
from browser_runner.store.keys import Damaged, Keys, KeyUnavailable, new_key
from tests.support.desktop import Desktop

KEY = bytes(range(224, 256))


class MemoryKeyring(keyring.backend.KeyringBackend):
    priority = 0

    def __init__(self):
        self.entries, self.locked, self.forgetful = {}, False, False

    def get_password(self, service, username):
        if self.locked:
            raise keyring.errors.KeyringLocked
        return self.entries.get((service, username))

    def set_password(self, service, username, password):
        if not self.forgetful:
            self.entries[service, username] = password


@pytest.fixture
def ring(monkeypatch):
    monkeypatch.delenv("RUNNER_KEY")
    monkeypatch.setattr(keyring.core, "_keyring_backend", ring := MemoryKeyring())
    return ring


def key_id(**changes):
    with Store.open(replace(load_settings(), **changes)) as store:
        return store.keys.id


def test_a_record_opens_only_unchanged_as_itself_under_its_key_and_purpose():
    keys = Keys(KEY)
    sealed = keys.seal("session", ("a", "b"), b"value")
    assert keys.unseal("session", ("a", "b"), sealed) == b"value"
    attempts = [(keys, "question", ("a", "b"), sealed), (keys, "session", ("ab", ""), sealed)]
    attempts += [(Keys(bytes(32)), "session", ("a", "b"), sealed)]
    for at in range(len(sealed)):
        attempts += [(keys, "session", ("a", "b"), sealed[:at])]
        attempts += [(keys, "session", ("a", "b"), sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :])]
    for opener, *arguments in attempts:
        with pytest.raises(Damaged):
            opener.unseal(*arguments)


def test_derivation_is_hkdf_expand():
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

    assert Keys(KEY).derive("session") == HKDFExpand(SHA256(), 32, b"browser-runner/session").derive(KEY)


@pytest.mark.parametrize(
    "saved",
    [
        base64.b64encode(KEY) + b"\r\n",
        b"\xef\xbb\xbf" + base64.urlsafe_b64encode(KEY).rstrip(b"="),
        KEY.hex().upper().encode() + b"\n\n",
    ],
)
def test_a_key_file_as_people_save_it(tmp_path, saved):
    (tmp_path / "key").write_bytes(saved)
    assert key_id(key=None, key_file=tmp_path / "key") == Keys(KEY).id


@pytest.mark.parametrize("text", ["correct horse", "é" * 44, "z" * 64, "cut-short_" * 3 + "123456789"])
def test_a_bad_key_is_refused_and_not_quoted(text):
    with pytest.raises(InputError, match="runner key") as failure:
        key_id(key=text)
    assert text not in str(failure.value)


def test_a_wrong_key_changes_nothing(database):
    first = key_id()
    with pytest.raises(KeyUnavailable, match="RUNNER_KEY is the wrong one"):
        key_id(key=new_key())
    assert key_id() == first


@pytest.mark.threat("wrong-key")
def test_a_locked_or_changed_keyring_never_leads_to_a_second_key(ring):
    first, entries = key_id(), dict(ring.entries)
    assert len(entries) == 1
    for ring.locked, ring.entries in [(True, entries), (False, {}), (False, dict.fromkeys(entries, new_key()))]:
        before = dict(ring.entries)
        with pytest.raises(KeyUnavailable, match="Unlock the keyring"):
            key_id()
        assert ring.entries == before
        assert not own_key_file().exists()
    ring.entries = entries
    assert key_id() == first


@pytest.mark.parametrize("fault", ["locked", "forgetful"])
def test_without_a_keyring_the_key_is_a_private_file_and_stays_so(ring, fault):
    setattr(ring, fault, True)
    first = key_id()
    assert own_key_file().stat().st_mode & 0o777 == 0o600
    setattr(ring, fault, False)
    assert key_id() == first
    assert ring.entries == {}


def test_each_home_keeps_the_key_that_it_began_with(ring, tmp_path):
    first = key_id()
    ring.locked = True
    second = key_id(home=tmp_path)
    ring.locked = False
    assert (key_id(), key_id(home=tmp_path)) == (first, second)


def test_starting_again_after_a_lost_key(runner):
    key_id()
    fresh = runner("key").check().stdout
    assert runner("key", "--forget", stdin="n\n").exit_code != 0
    with pytest.raises(KeyUnavailable):
        key_id(key=fresh)
    runner("key", "--forget", "--yes").check()
    assert key_id(key=fresh) == Keys.parse(fresh).id


def test_with_gnome_keyring(runner, tmp_path):
    with Desktop(tmp_path) as desktop:
        desktop.start_keyring()
        env = {**desktop.env, "RUNNER_KEY": None, "PYTHON_KEYRING_BACKEND": None}
        absent = {**env, "DBUS_SESSION_BUS_ADDRESS": "disabled:"}
        assert "no events" in runner("audit", "verify", "-", env=env).check(1).stdout
        assert "Unlock the keyring" in runner("audit", "verify", "-", env=absent).check(125).stderr
        assert "no events" in runner("audit", "verify", "-", env=env).check(1).stdout
    assert not (tmp_path / ".config/browser-runner/key").exists()
