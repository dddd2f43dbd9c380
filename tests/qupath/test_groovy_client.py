"""The Groovy that speaks to the server, under real Groovy and against the real server."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import shapely
import trustme

import somapoint
import toys
from serving import running_server

PIXELS = toys.brightfield(200, toys.scattered(200, seed=4))


@pytest.fixture(scope="module")
def remote_server(tmp_path_factory):
    """The URL, token and certificate of a TLS server."""
    directory = tmp_path_factory.mktemp("remote")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "trusted.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(directory / "cert.pem")
    with running_server(directory, "--tls-cert", directory / "cert.pem") as (_, url, token):
        yield url, token, directory / "trusted.pem"


@pytest.fixture(scope="module")
def report(groovy_command, remote_server, tmp_path_factory, yen_model):
    directory = tmp_path_factory.mktemp("groovy")
    yen_model.save(directory / "model")
    (directory / "pixels").write_bytes(PIXELS.tobytes())
    home = directory / "a home"
    script = Path(__file__).parent / "scripts" / "client.groovy"
    local = [sys.executable, home, directory / "model", directory / "pixels", "200"]
    printed = subprocess.check_output([*groovy_command, script, *local, *remote_server])
    return json.loads(printed) | {"home": home, "settings": home / "settings.json"}


def test_outlines_arrive_as_python_made_them(report, yen_model):
    expected = somapoint.detect(yen_model, PIXELS).polygons
    assert len(report["rings"]) == len(expected) > 20
    assert (
        shapely.hausdorff_distance(list(map(shapely.Polygon, report["rings"])), expected).max()
        < 0.1
    )


def test_table_of_cells_is_understood(report):
    assert report["removed"] == [1, 0]


def test_cancelled_or_unreadable_job_is_not_left_on_the_server(report):
    assert "CancellationException" in report["cancelled"]
    assert "pixels could not be sent (bad tile)" in report["unreadable"]
    assert report["jobsLeft"] == "[]"


def test_server_that_groovy_started_stops_with_it(report):
    with suppress(psutil.NoSuchProcess):
        server = psutil.Process(report["serverPid"])
        _, alive = psutil.wait_procs([server], timeout=20)
        assert not alive or server.status() == psutil.STATUS_ZOMBIE


def test_remote_server_needs_tls_a_trusted_certificate_and_the_token(report):
    assert report["remoteCount"] >= len(report["rings"])
    assert "token is missing or wrong" in report["wrongToken"]
    assert "SSLHandshakeException" in report["untrusted"]
    assert "not a safe address" in report["unencrypted"]
    assert os.name != "posix" or report["settings"].stat().st_mode & 0o077 == 0


def test_local_call_writes_an_export_but_not_over_the_users_file(report):
    assert (report["home"] / "export.geojson").read_text("utf-8") == "Côté"
    assert "was not written by somapoint" in report["foreignExport"]
    assert (report["home"] / "clicks.geojson").read_text() == "clicks"


def test_python_starts_through_the_prefix_in_utf8_mode(report):
    assert report["prefixedCommand"].startswith(f"Python failed: {sys.executable} -P -X utf8 -m")


def test_move_is_retried_while_the_destination_is_blocked(report):
    assert (report["home"] / "blocked").read_text() == "content"


def test_stored_json_is_versioned(report):
    assert json.loads(report["settings"].read_bytes()).keys() == {"version", "url", "token"}
    assert report["releasedSettings"] == {"url": "https://a:1", "token": "t", "certificate": ""}
    assert "has format version 2" in report["newerSettings"]
