"""Signing on the command line, with real OpenSSH programs."""

import os
import subprocess
import tempfile

import pytest

from polling import until
from ssh_keys import SIGNED_FILE, Person, allowed_signers, openssh_accepts
from support import cli, cli_json, need, size

APPROVE = "fire", "review", "pr", "approve"


@pytest.fixture(autouse=True)
def _own_surroundings(reviews, monkeypatch):
    monkeypatch.setenv("STATELEDGER", str(reviews.path))
    for name in ("SSH_AUTH_SOCK", "SSH_ASKPASS", "SSH_ASKPASS_REQUIRE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def carol(reviews, tmp_path):
    carol = Person(tmp_path, "carol", passphrase="sésame ouvre-toi")
    reviews.add_signer("carol", carol.public_key)
    return carol


@pytest.fixture
def askpass(tmp_path):
    (program := tmp_path / "askpass").write_text("#!/bin/sh\necho 'sésame ouvre-toi'\n")
    program.chmod(0o700)
    return {"SSH_ASKPASS": str(program), "SSH_ASKPASS_REQUIRE": "force"}


@pytest.mark.slow
def test_a_person_elsewhere_signs_with_ssh_keygen(reviews, ann, bob, tmp_path):
    step = *APPROVE, "--actor", "bob", "--data", '{"notes": "hush"}'
    before, given = size(reviews), cli(*step, "--statement")
    assert "salt" in given.stderr and size(reviews) == before
    assert "on this host" in given.stderr
    (file := tmp_path / "step.sig").write_text(bob.sign(given.stdout), "utf-16", newline="\r\n")
    assert cli_json(*step, "--signature", file)["state"] == "merged"

    allowed = allowed_signers(tmp_path / "allowed", ann, bob)
    events = cli_json("history", "review", "pr")["events"]
    assert [each["signed"] for each in events] == [True, False, True]
    assert openssh_accepts(allowed, "bob", given.stdout, events[2]["signature"])
    assert cli("history", "review", "pr").stdout.count("(signed)") == 2
    assert "signed with the key SHA256:" in cli("why", before).stdout
    assert "a label" in cli("why", before - 1).stdout
    report = cli(
        "verify", "--signers", allowed, "--rules", SIGNED_FILE, "--report", tmp_path / "r.html"
    )
    fingerprint = reviews.signers()[1].fingerprint
    assert fingerprint in report.stdout and fingerprint in (tmp_path / "r.html").read_text()
    failed = cli_json("verify", "--signers", allowed_signers(allowed, ann), status=1)
    assert (failed["code"], failed["seq"]) == ("untrusted_signer", before)


@pytest.mark.slow
def test_a_key_with_a_passphrase(reviews, carol, askpass):
    signing, before = ("--actor", "carol", "--sign-with", carol.key), size(reviews)
    assert "wrong passphrase" in cli(*APPROVE, *signing, input="guess\n").stderr
    assert cli_json(*APPROVE, *signing, status=1)["code"] == "bad_passphrase"
    assert size(reviews) == before
    cli_json(*APPROVE, *signing, "--input", "-", input='sésame ouvre-toi\n{"notes": "hush"}')
    cli_json("start", "review", "next", *signing, env=os.environ | askpass)
    assert reviews.verify().signers[-1].steps == 2


def test_a_key_in_ssh_agent(reviews, carol, askpass, monkeypatch):
    need("ssh-agent", "ssh-add")
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        monkeypatch.setenv("SSH_AUTH_SOCK", address := f"{folder}/agent")
        with subprocess.Popen(
            ["ssh-agent", "-D", "-a", address], stdout=subprocess.DEVNULL
        ) as agent:
            try:
                listing = ["ssh-add", "-l"]
                until(lambda: subprocess.run(listing, capture_output=True).returncode != 2)
                with_public = *APPROVE, "--actor", "carol", "--sign-with", carol.pub
                assert "no ssh-agent holds" in cli(*with_public).stderr
                subprocess.run(["ssh-add", "-q", carol.key], env=os.environ | askpass, check=True)
                cli_json(*with_public)
                reviews.start("review", "next", **carol.signing)
            finally:
                agent.terminate()
    assert reviews.verify().signers[-1].steps == 2


def test_enrolling_revoking_and_listing(reviews, tmp_path):
    dave = Person(tmp_path, "dave")
    dave.pub.write_text(dave.public_key, "utf-8-sig", newline="\r\n")
    assert "private key" in cli("signer", "add", "dave", dave.key).stderr
    added = cli_json("signer", "add", "dave", dave.pub)
    assert cli_json("signer", "add", "dave", dave.pub) == added
    assert cli_json("signer", "revoke", "ann")["signers"][0]["state"] == "revoked"
    listed = cli_json("signer", "list")["signers"]
    assert [each["state"] for each in listed] == ["revoked", "enrolled", "enrolled"]
    assert listed[2] == added
