"""Stored keys are independent of Python names, and newer or malformed formats are refused."""

import ast
import base64
import dataclasses
import gzip
import hashlib
import json
import shutil
import typing
import zipfile
from pathlib import Path

import pytest

import somapoint
from somapoint import InputError
from somapoint.annotations.artefact_review import unpack_record
from somapoint.annotations.coverage import unpack_coverage
from somapoint.annotations.ledger import unpack_ledger
from somapoint.cells.detections_file import read_provenance
from somapoint.cells.section import Section
from somapoint.serialization import decode_record, encode_record
from somapoint.workflows.audit_plan import AuditPlan

FORMAT_1 = Path(__file__).parent / "format-1"
RESULTS = FORMAT_1 / "study" / "results"
PACKED = json.loads((FORMAT_1 / "packed.json").read_bytes())


def read_stored_section():
    (record_path,) = RESULTS.glob(".somapoint/a.*.json")
    ((_, outcome),) = json.loads(record_path.with_suffix(".audits").read_bytes())
    return json.loads(record_path.read_bytes())["section"] | {"audits": [outcome]}


def load_records():
    """Return an instance of every stored dataclass."""
    brightfield, fluorescence = (
        somapoint.load_model(FORMAT_1 / f"{name}.somapoint")
        for name in ("yen-watershed", "yen-channel-name")
    )
    section = Section.from_json(read_stored_section())
    return [
        *(fluorescence.plan, fluorescence.looks, fluorescence.held_back),
        *(fluorescence.plan.scaling, brightfield.plan.scaling),
        *(section, section.counts[0], section.audits[0]),
        AuditPlan.from_json(json.loads(PACKED["audits"])[0]),
        unpack_coverage(PACKED["coverage"], "a")[0],
        read_provenance(RESULTS / "a.geojson"),
    ]


def test_renaming_classes_and_attributes_changes_no_stored_key():
    for record in load_records():
        hints = typing.get_type_hints(type(record), include_extras=True)
        hints = {field.name: hints[field.name] for field in dataclasses.fields(record)}
        renamed_type = dataclasses.make_dataclass(
            "Renamed", [(f"field_{index}", hint) for index, hint in enumerate(hints.values())]
        )
        renamed = renamed_type(*(getattr(record, name) for name in hints))
        stored = json.dumps(encode_record(record))
        assert json.dumps(encode_record(renamed)) == stored
        assert decode_record(renamed_type, json.loads(stored)) == renamed


def test_no_module_with_a_schema_serialises_by_attribute_name():
    sources = [path.read_text("utf-8") for path in Path(somapoint.__file__).parent.rglob("*.py")]
    trees = [ast.parse(source) for source in sources if "somapoint.serialization" in source]
    calls = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)]
    function_names = {ast.unparse(call.func).rpartition(".")[2] for call in calls}
    assert "encode_record" in function_names and not function_names & {"asdict", "_asdict"}


def test_field_without_a_key_cannot_be_stored():
    record = dataclasses.make_dataclass("Record", [("count", int)])(3)
    with pytest.raises(NotImplementedError, match=r"Record\.count declares no Key"):
        encode_record(record)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"marker": "cFos"}, 'unknown key "marker"'), ({"z": "top"}, 'key "z": Expected `int`')],
)
def test_unknown_key_or_wrong_type_is_refused_by_name(changes, message):
    with pytest.raises(ValueError, match=message):
        Section.from_json(read_stored_section() | changes)


def test_integers_that_a_client_returns_as_floats_are_restored():
    stored = read_stored_section()
    section = Section.from_json(json.loads(json.dumps(stored), parse_int=float))
    assert section == Section.from_json(stored) and repr(section.counts[0].count) == "35"


def test_newer_state_from_qupath_is_refused():
    with pytest.raises(InputError, match=r"newer somapoint \(format version 3"):
        unpack_coverage('{"version": 3, "areas": []}', "a")
    with pytest.raises(InputError, match=r"newer somapoint \(format version 2"):
        unpack_ledger(base64.b64decode(PACKED["ledger"]).replace(b"ledger 1", b"ledger 2"), "a")
    with pytest.raises(InputError, match=r"newer somapoint \(format version 2"):
        unpack_record('{"version": 2}', "a")


def test_damaged_state_from_qupath_is_refused():
    with pytest.raises(InputError, match="searched areas cannot be read"):
        unpack_coverage(PACKED["coverage"].replace('"area":"01', '"area":"zz'), "a")
    with pytest.raises(InputError, match="corrections cannot be read"):
        unpack_ledger(b"somapoint ledger 1\nnot zlib", "a")


def test_newer_audit_is_refused(tmp_path):
    results = shutil.copytree(RESULTS, tmp_path / "results")
    (path,) = results.glob(".somapoint/a.*.audits")
    path.write_bytes(path.read_bytes().replace(b'"version":1', b'"version":999'))
    with pytest.raises(InputError, match="audit record was written by a newer somapoint"):
        somapoint.report(results)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"format_version":1', b'"format_version":99,"marker":"x"', "by a newer somapoint"),
        (b'"width_px":224', b'"width_px":"wide"', 'cannot be read .key "width_px"'),
        (b'"scene":0', b'"scenes":0', 'cannot be read .unknown key "scenes"'),
    ],
)
def test_unreadable_provenance_is_never_taken_for_clicks(tmp_path, old, new, message, indent):
    content = (RESULTS / "a.geojson").read_bytes().replace(old, new)
    path = tmp_path / "a.geojson"
    path.write_bytes(json.dumps(json.loads(content), indent=2).encode() if indent else content)
    with pytest.raises(InputError, match=message):
        somapoint.read_detections(path)
    with pytest.raises(InputError, match=message):
        somapoint.evaluate(tmp_path, FORMAT_1 / "study" / "clicks")
    with pytest.raises(InputError, match=message):
        somapoint.evaluate(RESULTS / "a.geojson", path)
    with pytest.raises(InputError, match="holds no annotation files"):
        somapoint.evaluate(RESULTS / "a.geojson", tmp_path)


def test_detections_given_as_annotations_are_refused():
    with pytest.raises(InputError, match="not annotations"):
        somapoint.evaluate(RESULTS / "a.geojson", RESULTS / "a.geojson")


@pytest.mark.parametrize(
    "reformat",
    [
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: content.replace(b"\n", b""),
        lambda content: json.dumps(json.loads(content), indent=2).encode(),
    ],
)
def test_reformatted_detections_are_still_read(tmp_path, reformat, run):
    path = tmp_path / "a.geojson.gz"
    path.write_bytes(gzip.compress(reformat((RESULTS / "a.geojson").read_bytes())))
    assert len(somapoint.read_detections(str(path))) == 35
    assert json.loads(run("inspect", path, "--json")[1])["cells"] == 35


@pytest.mark.parametrize("is_recompressed", [False, True])
def test_loaded_model_keeps_the_bytes_and_id_of_its_file(tmp_path, is_recompressed):
    path = Path(shutil.copy(FORMAT_1 / "yen-taught.somapoint", tmp_path))
    if is_recompressed:
        manifest = json.dumps(somapoint.load_model(path).manifest())
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("model.json", manifest)
    model = somapoint.load_model(path)
    model.save(tmp_path / "copy.somapoint")
    assert (tmp_path / "copy.somapoint").read_bytes() == path.read_bytes()
    assert model.id == hashlib.sha256(path.read_bytes()).hexdigest()[:12]
    model.with_min_confidence(0.9).save(tmp_path / "copy.somapoint")
    assert somapoint.load_model(tmp_path / "copy.somapoint").min_confidence == 0.9


def test_detection_writes_beside_a_newer_file(tmp_path):
    newer = (RESULTS / "a.geojson").read_bytes().replace(b'_version":1', b'_version":2')
    (tmp_path / "a.geojson").write_bytes(newer)
    (result,) = somapoint.detect_to_folder(
        FORMAT_1 / "yen-taught.somapoint", FORMAT_1 / "study" / "images" / "a.ome.tif", tmp_path
    )
    assert result.detections == tmp_path / "a-2.geojson"
    assert (tmp_path / "a.geojson").read_bytes() == newer
