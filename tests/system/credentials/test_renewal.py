"""Temporary credentials over the course of a transfer."""

import random
import time

import pytest

from support import faults
from support.credentials import (
    CONTAINER,
    DEFAULT_KEYS,
    ENVIRONMENT,
    INSTANCE,
    PROCESS,
    RENEWABLE,
    WEB,
    keys,
    process_output,
)
from support.identity import SECRET, signer
from support.store import Reply


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    """Large enough to be uploaded in parts."""
    path = tmp_path_factory.mktemp("credentials") / "large"
    path.write_bytes(random.Random(1).randbytes(1 << 20) * 40)
    return path


def upload(world, large_file):
    world.run("cp", large_file, world.store.url("large"))
    assert world.store.get("large") == large_file.read_bytes()
    assert world.store.requests("UploadPart")


def test_the_session_token_is_signed_into_every_request(world, large_file):
    token = SECRET * 140
    world.set(**ENVIRONMENT, AWS_SESSION_TOKEN=token)
    upload(world, large_file)
    for command in (["cp", world.url, "-"], ["ls", world.store.url()], ["rm", world.url]):
        world.run(*command)
    assert {request.headers["x-amz-security-token"] for request in world.store.log} == {token}


def expire_at_second_part(world, key, rotate=lambda: None):
    """From the second part on, the store refuses `key`."""
    expired = []

    def is_refused(request):
        if request.part_number == 2 and not expired:
            expired.append(rotate())
        return expired and signer(request) == key

    return world.store.on("*", faults.error(400, "ExpiredToken"), when=is_refused)


@pytest.mark.threads
@pytest.mark.parametrize(("settings", "name"), RENEWABLE.values(), ids=RENEWABLE)
def test_a_token_that_expires_in_mid_upload_is_renewed_once(world, large_file, settings, name):
    world.set(**settings)
    refusals = expire_at_second_part(world, f"{name}-1")
    upload(world, large_file)
    assert refusals.hits > 0
    assert world.identity.issued == {name: 2}


@pytest.mark.parametrize("file", ["process output", ".aws/credentials"])
def test_rotated_files_are_read_again_in_mid_upload(world, large_file, file):
    def write(name):
        profile = f"[default]\n{keys(name)}aws_session_token = {SECRET}"
        is_profile = file.endswith("credentials")
        (world.home / file).write_text(profile if is_profile else process_output(name))

    world.set(config=f"[default]\n{PROCESS}")
    write("old")
    expire_at_second_part(world, "old", lambda: write("new"))
    upload(world, large_file)
    assert signer(world.store.log[-1]) == "new"


def test_a_rotated_web_identity_token_is_sent(world, large_file):
    world.set(**WEB)
    expire_at_second_part(world, "pod(web)-1", lambda: (world.home / "token").write_text("new\n"))
    upload(world, large_file)
    assert [form["WebIdentityToken"] for form in world.identity.forms] == [
        f"{SECRET}.web+/=",
        "new",
    ]


def test_a_stat_is_renewed_though_its_refusal_has_no_body(world):
    world.set(**CONTAINER)
    world.store.on("*", faults.error(400, "ExpiredToken"), when=lambda r: signer(r).endswith("-1"))
    world.run("stat", world.url)
    assert signer(world.store.log[-1]) == "container-2"


def test_a_renewal_never_becomes_someone_else(world):
    def empty_the_file(request, serve):
        world.set(credentials="")
        return faults.error(400, "ExpiredToken")(request, serve)

    world.set(**DEFAULT_KEYS, **INSTANCE)
    world.store.on("*", empty_the_file)
    assert "cannot renew" in world.error()
    assert not world.identity.log


@pytest.mark.parametrize(
    "settings", [ENVIRONMENT, DEFAULT_KEYS, CONTAINER], ids=["fixed", "same", "new"]
)
def test_credentials_that_stay_expired_fail(world, settings):
    world.set(**settings)
    world.store.on("*", faults.error(400, "ExpiredToken"))
    assert "ExpiredToken" in world.error()
    assert len(world.store.log) <= 12


def delay_first_request(world, seconds):
    """The client has to sign it again afterwards."""

    def dawdle(_request, _serve):
        time.sleep(seconds)
        return Reply.error(500, "InternalError")

    world.store.on("*", dawdle, times=1)


@pytest.mark.threads
def test_renewal_starts_before_expiry_and_holds_nothing_up(world):
    """The renewal gets no answer, so the command also has to end without waiting for it."""

    def await_renewal(_request, serve):
        gate.await_arrival()
        return serve()

    gate = faults.Gate()
    world.set(**WEB)
    world.identity.lifetime = 10
    world.identity.on("*", gate.before, skip=1)
    delay_first_request(world, 5)
    world.store.on("*", await_renewal, times=1)
    assert world.key_used() == "pod(web)-1"
    assert len(world.identity.log) == 2


def test_credentials_are_not_used_past_their_expiry(world):
    def lengthen(_request, serve):
        world.identity.lifetime = 3600
        return serve()

    world.set(**CONTAINER)
    world.identity.lifetime = 2
    world.identity.on("*", lengthen, skip=1)
    delay_first_request(world, 2)
    world.run("cp", world.url, "-")
    assert {signer(request) for request in world.store.log[1:]} == {"container-2"}
