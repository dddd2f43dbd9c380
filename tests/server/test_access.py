import os
import socket
import ssl
import subprocess
import sys

import httpx
import pytest
import trustme

from serving import client_for, running_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    with running_server(folder) as (_, url, token):
        yield url, token, folder


def test_every_route_wants_the_token(server):
    url, token, _ = server
    paths = httpx.get(f"{url}/openapi.json", trust_env=False).json()["paths"]
    assert "/v1/jobs" in paths
    with httpx.Client(base_url=url, trust_env=False) as stranger:
        for path, methods in paths.items():
            for method in methods:
                for headers in ({}, {"Authorization": f"Bearer {token[:-1]}"}):
                    assert stranger.request(method, path, headers=headers).status_code == 401
    assert client_for(url, token).get("/info").status_code == 200


@pytest.mark.parametrize(
    "headers", [{"Host": "lab.example"}, {"Origin": "http://lab.example"}, {"Origin": "null"}]
)
def test_foreign_host_or_origin_is_refused_even_with_the_token(server, headers):
    assert client_for(*server[:2]).get("/jobs", headers=headers).status_code == 403


def test_openapi_page_loads_nothing_from_elsewhere(server):
    page = httpx.get(f"{server[0]}/docs", trust_env=False).text
    assert "POST /v1/jobs" in page and "src=" not in page


def test_it_listens_on_loopback(server):
    assert server[0].startswith("http://127.0.0.1:")


@pytest.mark.skipif(os.name != "posix", reason="Windows has no mode bits")
def test_token_is_private_and_a_shared_one_is_refused(server, run, tmp_path):
    assert (server[2] / "token").stat().st_mode & 0o077 == 0
    (tmp_path / "token").write_text("x" * 40)
    (tmp_path / "token").chmod(0o644)
    status, _, errors = run("serve", "--token-file", tmp_path / "token")
    assert status == 2 and "can be read by other users" in errors


def test_off_loopback_it_requires_tls(run, tmp_path):
    status, _, errors = run("serve", "--host", "0.0.0.0", "--token-file", tmp_path / "token")
    assert status == 2 and "--tls-cert" in errors


def test_busy_port_is_named(run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, errors = run(
            "serve", "--port", taken.getsockname()[1], "--token-file", tmp_path / "t"
        )
    assert status == 2 and "Choose another --port" in errors


def test_tls(tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "cert.pem"
    )
    with running_server(tmp_path, "--tls-cert", tmp_path / "cert.pem") as (_, url, token):
        assert url.startswith("https:")
        assert client_for(url, token, verify=trust).get("/info").status_code == 200


def test_server_stops_when_its_parent_has_gone(tmp_path):
    parent = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    with running_server(tmp_path, "--parent-pid", parent.pid) as (process, url, token):
        assert client_for(url, token).get("/info").status_code == 200
        parent.communicate(b"\n")
        assert process.wait(timeout=60) == 0
