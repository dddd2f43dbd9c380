"""What a Windows client or worker needs of the Dask code."""

import asyncio
import pickle
from pathlib import PureWindowsPath

import distributed
import pytest

import somapoint
import toys
from somapoint.detection import cluster
from somapoint.progress import SILENT


@pytest.fixture(scope="module")
def client():
    options = {"processes": False, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=1, protocol="tcp", **options) as local_cluster,
        distributed.Client(local_cluster, set_as_default=False) as connection,
    ):
        yield connection


def test_block_assignment_holds_no_path_object(client, tmp_path, fluorescence_model, monkeypatch):
    assignments, run_blocks = [], cluster.run_blocks

    def record_assignment(connection, assignment, *arguments):
        assignments.append(pickle.dumps(assignment))
        run_blocks(connection, assignment, *arguments)

    monkeypatch.setattr(cluster, "run_blocks", record_assignment)
    toys.save_tiff(tmp_path / "a.tif", toys.fluorescence(64, [(30, 30)]))
    (result,) = somapoint.detect_to_folder(
        fluorescence_model, tmp_path, tmp_path / "out", scheduler=client.scheduler.address
    )
    assert result.counts[0].count == 1
    assert [b"pathlib" in assignment for assignment in assignments] == [False]


def test_path_that_workers_cannot_see_is_named_before_any_call(client):
    paths = [PureWindowsPath(r"Q:\missing\slides")]
    with pytest.raises(somapoint.InputError, match="slides: cannot be seen from a worker"):
        cluster.run_each_alone(client, pytest.fail, [("called",)], paths, "Folds", SILENT)


def test_workers_run_on_the_event_loop_that_dask_selects(monkeypatch):
    class SelectedLoop(asyncio.SelectorEventLoop):
        pass

    def report_loop(*arguments, **options):
        raise RuntimeError(type(asyncio.get_running_loop()).__name__)

    monkeypatch.setattr(cluster, "get_loop_factory", lambda: SelectedLoop)
    monkeypatch.setattr(distributed, "Nanny", report_loop)
    with pytest.raises(RuntimeError, match="SelectedLoop"):
        cluster.start_workers("unused")


def test_workers_with_different_engines_are_refused(
    client, tmp_path, fluorescence_model, monkeypatch
):
    monkeypatch.setenv("SOMAPOINT_ENGINE", "int8")
    monkeypatch.setattr(cluster, "select_cluster_engine", lambda *_: "pytorch")
    toys.save_tiff(tmp_path / "a.tif", toys.fluorescence(64, [(30, 30)]))
    (result,) = somapoint.detect_to_folder(
        fluorescence_model, tmp_path, tmp_path / "out", scheduler=client.scheduler.address
    )
    assert "engine pytorch and another in int8" in result.error.cause
