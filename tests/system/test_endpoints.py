"""Finding and trusting the store. Amazon's own addresses are checked in test_settings.c."""

import base64
import contextlib
import os
from urllib.parse import unquote

import pytest

from support import faults, servers
from support.identity import SECRET, date_header, is_skewed
from support.network import PrivateCA, Proxy
from support.scripted import ScriptedServer
from support.store import BUCKET, Reply, operation_of

DATA = b"weights"
URL = f"s3://{BUCKET}/key"


@pytest.fixture
def proxy():
    with Proxy() as started:
        yield started


@pytest.fixture
def serve(monkeypatch, proxy):
    """Starts a store that holds URL, and points the environment at it."""
    with contextlib.ExitStack() as stack:

        def start(tls=None):
            server = stack.enter_context(ScriptedServer(tls))
            server.put("key", DATA)
            for name, value in server.environment.items():
                monkeypatch.setenv(name, value)
            return server

        # A client that overlooked its endpoint would get no further than this.
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        yield start


@pytest.fixture
def store(serve):
    return serve()


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return PrivateCA(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def secure_store(serve, authority, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    return serve(authority.context())


@pytest.fixture
def configure(home):
    def write(settings):
        (home / ".aws").mkdir(exist_ok=True)
        (home / ".aws/config").write_text(f"[default]\n{settings}\n")

    return write


@pytest.fixture
def read(cli):
    return lambda *arguments, **env: cli("cp", URL, "-", *arguments, env=env).stdout


@pytest.fixture
def error(cli):
    def run(*arguments, **env):
        result = cli("--debug", "cp", URL, "-", *arguments, env=env, status=None)
        assert result.returncode in (1, 2)
        assert SECRET.encode() not in result.stderr
        return result.stderr.decode().splitlines()[-1]

    return run


def region_of(request):
    return request.headers["authorization"].split("/")[2]


@pytest.mark.parametrize("way", ["option", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "services"])
def test_an_endpoint_outranks_the_profiles(serve, configure, read, monkeypatch, way):
    decoy, store = serve(), serve()
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    given = f"{store.endpoint}/"
    services = f"services = own\n[services own]\ns3 =\n  endpoint_url = {given}"
    configure(f"endpoint_url = {decoy.endpoint}\n{services if way == 'services' else ''}")
    if way.isupper():
        monkeypatch.setenv(way, given)
    assert read(*(["--endpoint-url", given] if way == "option" else [])) == DATA
    assert store.log
    assert not decoy.log


def test_the_profiles_endpoint_and_region(store, configure, read):
    configure(f"endpoint_url = {store.endpoint}\nregion = eu-north-1")
    assert read(AWS_ENDPOINT_URL="", AWS_REGION="") == DATA
    assert region_of(store.log[0]) == "eu-north-1"


def test_wrong_endpoints_and_regions_are_explained(store, error):
    address = f"127.0.0.1:{store.port}"
    assert f"http://{address}" in error("--endpoint-url", address)
    assert "AWS_ENDPOINT_URL" in error(AWS_ENDPOINT_URL=address)
    assert "password" in error(AWS_ENDPOINT_URL=f"http://me:{SECRET}@{address}")
    assert "AWS_REGION" in error(AWS_REGION="a\r\nX-Added: 1")
    assert not store.log


def test_broken_aws_settings_leave_local_files_alone(cli, tmp_path):
    (tmp_path / "file").write_bytes(DATA)
    assert cli("cp", tmp_path / "file", "-", env={"AWS_PROFILE": "absent"}).stdout == DATA


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ({"AWS_PROFILE": "absent"}, ""),
        ({"AWS_REGION": "no region"}, ""),
        ({"AWS_ENDPOINT_URL": "no-scheme"}, ""),
        ({"AWS_MAX_ATTEMPTS": "many"}, ""),
        ({}, "s3 =\n  addressing_style = odd"),
    ],
)
def test_broken_aws_settings_leave_public_urls_alone(
    secure_store, authority, configure, cli, error, env, settings
):
    secure_store.public = True
    configure(settings)
    command = ["cp", secure_store.http_url("key"), "-"]
    assert cli(*command, "--ca-bundle", authority.bundle, env=env).stdout == DATA
    assert cli(*command, env=env | {"AWS_CA_BUNDLE": str(authority.bundle)}).stdout == DATA
    assert b"certificate" in cli(*command, env=env, status=1).stderr
    secure_store.forget()
    assert next(iter(env), "addressing_style") in error(**env)
    cli("mb", f"s3://{BUCKET}", env=env, status=1)
    assert not secure_store.log


def test_public_urls_keep_the_settings_that_are_sound(
    secure_store, authority, configure, proxy, cli
):
    secure_store.public = True
    configure(f"ca_bundle = {authority.bundle}")
    env = {"AWS_REGION": "no region", "NO_PROXY": ""}
    command = ["cp", secure_store.http_url("key"), "-"]
    assert cli(*command, env=env).stdout == DATA
    assert proxy.log
    assert b"absent.pem" in cli(*command, "--ca-bundle", "absent.pem", env=env, status=2).stderr
    cli(*command, env=env | {"AWS_CA_BUNDLE": "absent.pem"}, status=1)


def test_interfaces(store, read, error):
    assert read("--interfaces", "lo") == DATA
    assert 'interface "absent0"' in error("--interfaces", "lo,absent0")


def reroute(server, path_of):
    """Serves each request as if it had been for another path. Its signature is still checked."""

    def act(request, serve):
        request.bucket, _, request.key = unquote(path_of(request)[1:]).partition("/")
        request.operation = operation_of(request)
        return serve()

    server.on("*", act)


def test_an_endpoint_with_a_path(store, read):
    reroute(store, lambda request: request.path.removeprefix("/gateway"))
    assert read(AWS_ENDPOINT_URL=f"{store.endpoint}/gateway/") == DATA
    assert store.log[0].path == f"/gateway/{BUCKET}/key"


@pytest.mark.parametrize("bucket", ["plain", "with.dots"])
def test_virtual_host_addressing(store, configure, cli, bucket):
    """The store is its own proxy, so that no name has to be resolved."""

    def path_of(request):
        assert request.headers["host"] == f"{bucket}.store.localhost:{store.port}"
        request.path = request.path.removeprefix(f"http://{request.headers['host']}")
        return f"/{BUCKET}{request.path}"

    reroute(store, path_of)
    configure("s3 =\n  addressing_style = virtual")
    env = {"AWS_ENDPOINT_URL": f"http://store.localhost:{store.port}", "http_proxy": store.endpoint}
    cli("cp", "-", f"s3://{bucket}/a b", input=DATA, env=env)
    assert cli("cp", f"s3://{bucket}/a b", "-", env=env).stdout == DATA
    assert [entry["key"] for entry in cli.json("ls", f"s3://{bucket}", env=env)] == ["a b", "key"]


def test_an_address_is_never_a_virtual_host(store, configure, read):
    configure("s3 =\n  addressing_style = virtual")
    assert read() == DATA
    assert store.log[0].path == f"/{BUCKET}/key"


@pytest.mark.parametrize("command", [["cp", URL, "-"], ["stat", URL], ["cp", "-", URL]])
def test_a_wrong_region_is_corrected(store, cli, command):
    moved = faults.error(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"})
    refusals = store.on("*", moved, when=lambda request: region_of(request) != "eu-west-1")
    cli(*command, input=DATA)
    assert refusals.hits >= 1
    assert region_of(store.log[-1]) == "eu-west-1"


def test_garage_corrects_a_wrong_region(bucket_on, garage, cli):
    url = bucket_on(garage).put("key", DATA)
    assert cli("cp", url, "-", "--region", "eu-west-1").stdout == DATA
    assert cli.json("stat", url, "--region", "eu-west-1")[0]["size"] == len(DATA)


def test_a_redirect_cannot_inject_a_region_or_go_on_for_ever(store, error):
    def bounce(request, _serve):
        other = {"north": "south"}.get(region_of(request), "north")
        return Reply(301, {"x-amz-bucket-region": other})

    store.on("*", faults.error(301, "PermanentRedirect", {"x-amz-bucket-region": "a/b, c"}))
    assert "301" in error()
    assert {region_of(request) for request in store.log} == {servers.REGION}
    store.forget()
    store.on("*", bounce)
    assert "region" in error()


@pytest.mark.parametrize("offset", [-3600, 3600])
@pytest.mark.parametrize("command", [["cp", URL, "-"], ["stat", URL]])
def test_a_wrong_clock_is_corrected(store, cli, offset, command):
    refuse = faults.error(403, "RequestTimeTooSkewed", date_header(offset))
    refusals = store.on("*", refuse, when=lambda request: is_skewed(request, offset))
    cli(*command)
    assert refusals.hits >= 1


def test_max_attempts(store, configure, error):
    store.on("*", faults.error(500, "InternalError"))
    configure("max_attempts = 2")
    for env, attempts in [({}, 2), ({"AWS_MAX_ATTEMPTS": "1"}, 1)]:
        store.log.clear()
        assert "HTTP 500" in error(**env)
        assert len(store.log) == attempts


@pytest.mark.parametrize(
    "way", ["option", "profile", "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"]
)
def test_a_private_ca(secure_store, authority, configure, read, way):
    configure(f"ca_bundle = {authority.bundle}" if way == "profile" else "")
    arguments = ["--ca-bundle", authority.bundle] if way == "option" else []
    assert read(*arguments, **({way: str(authority.bundle)} if way.isupper() else {})) == DATA
    assert secure_store.log


def test_a_folder_of_certificates(secure_store, authority, read):
    assert read(SSL_CERT_DIR=str(authority.folder)) == DATA
    assert read("--ca-bundle", authority.folder) == DATA
    assert secure_store.log


def test_tls_is_verified(secure_store, serve, authority, error, tmp_path):
    assert "certificate" in error()
    stranger = PrivateCA(tmp_path)
    trusted = {"SSL_CERT_FILE": str(authority.bundle), "SSL_CERT_DIR": str(authority.folder)}
    assert "certificate" in error("--ca-bundle", stranger.bundle, **trusted)
    assert "absent.pem" in error(AWS_CA_BUNDLE=str(tmp_path / "absent.pem"))
    (tmp_path / "junk.pem").write_text("junk")
    assert "junk.pem" in error(AWS_CA_BUNDLE=str(tmp_path / "junk.pem"))
    misnamed = serve(authority.context("DNS:other.test"))
    assert "certificate" in error(**trusted)
    assert not secure_store.log
    assert not misnamed.log


@pytest.mark.parametrize(
    ("variables", "is_used"),
    [
        ({"http_proxy": "{proxy}"}, True),
        ({"HTTP_PROXY": "http://{proxy}/"}, True),
        ({"HTTP_PROXY": "{proxy}", "http_proxy": ""}, False),
        ({"ALL_PROXY": "{proxy}", "all_proxy": "{proxy}", "https_proxy": "{proxy}"}, False),
        ({"http_proxy": "{proxy}", "NO_PROXY": "other.test, 127.0.0.1"}, False),
        ({"http_proxy": "{proxy}", "no_proxy": "127.0.0.1:{port}"}, False),
        ({"http_proxy": "{proxy}", "no_proxy": "127.0.0.1:1", "NO_PROXY": "*"}, True),
    ],
)
def test_proxy_variables(store, proxy, read, variables, is_used):
    env = {k: v.format(proxy=proxy.address, port=store.port) for k, v in variables.items()}
    assert read(**env) == DATA
    assert bool(proxy.log) == is_used


def test_tls_through_a_proxy_with_a_password(secure_store, authority, proxy, cli):
    env = {"NO_PROXY": "", "HTTPS_PROXY": f"http://me:{SECRET}@{proxy.address}"}
    result = cli("--debug", "cp", URL, "-", "--ca-bundle", authority.bundle, env=env)
    assert result.stdout == DATA
    assert SECRET.encode() not in result.stderr
    method, target, headers = proxy.log[0]
    assert (method, target) == ("CONNECT", f"127.0.0.1:{secure_store.port}")
    assert base64.b64encode(f"me:{SECRET}".encode()).decode() in headers
    assert "proxy-authorization" not in secure_store.log[0].headers


def test_plain_http_through_a_proxy_with_a_password(store, proxy, cli):
    data, env = os.urandom(1 << 20), {"http_proxy": f"http://me:{SECRET}@{proxy.address}"}
    cli("cp", "-", URL, input=data, env=env)
    assert cli("cp", URL, "-", env=env).stdout == data
    for _, target, headers in proxy.log:
        assert target.startswith(store.endpoint)
        assert base64.b64encode(f"me:{SECRET}".encode()).decode() in headers
    assert len(proxy.log) == len(store.log)


@pytest.mark.parametrize("has_tls", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_every_kind_of_proxy_carries_large_bodies(serve, authority, cli, scheme, has_tls):
    store, data = serve(authority.context() if has_tls else None), os.urandom(12 << 20)
    with Proxy(scheme, authority.context()) as proxy:
        env = {"http_proxy": proxy.url, "https_proxy": proxy.url}
        env["AWS_CA_BUNDLE"] = str(authority.bundle)
        sent = cli("--debug", "cp", "-", URL, input=data, env=env)
        received = cli("--debug", "cp", URL, "-", env=env)
    assert store.get("key") == received.stdout == data
    assert b"trying again" not in sent.stderr + received.stderr
    assert proxy.log


def test_a_malformed_proxy_keeps_its_password(store, error):
    assert "proxy" in error(http_proxy=f"http://me:{SECRET}@127.0.0.1:port").lower()
    assert not store.log
