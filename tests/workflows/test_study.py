import re
from pathlib import Path

import pytest
from shapely import box

import somapoint
import toys

ANIMALS = "image,animal,group\na,m1,control\nb.tif,m1,control\nc,m2,treated\n"


@pytest.fixture
def results(slide):
    """Three sections, of which the second is a quarter the size and far sparser."""
    toys.save_tiff("b.tif", toys.fluorescence(256, slide[(slide < 240).all(axis=1)][:10]))
    toys.save_tiff("c.tif", toys.fluorescence(512, slide[:50]))
    somapoint.detect_to_folder("model.somapoint", ".", "out")
    Path("animals.csv").write_text(ANIMALS)
    return len(slide)


def test_an_animals_density_is_its_summed_count_over_its_summed_area(results, run):
    assert run("report", "out", "--animals", "animals.csv")[0] == 0
    first, second = toys.table("out/study.csv")
    assert [first[key] for key in ("animal", "group", "sections")] == ["m1", "control", "2"]
    area_mm2 = sum(float(row["area_mm2"]) for row in toys.table("out/counts.csv")[:2])
    assert float(first["density_per_mm2"]) == pytest.approx((results + 10) / area_mm2, abs=0.01)
    assert (second["animal"], second["count"]) == ("m2", "50")
    model, row = somapoint.load_model("model.somapoint"), toys.table("out/counts.csv")[0]
    assert (row["model_id"], float(row["min_confidence"]), row["manual_edits"]) == (
        model.id,
        model.min_confidence,
        "0",
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy study\r\n\r\nGroup; Animal ID ;IMAGE\r\n"
        "control;m1;A.TIF\r\n;;\r\nControl ;M1;b\r\ntreated;m2;c\r\n",
        ANIMALS.replace(",", "\t") + "not here\tm3\ttreated",
    ],
)
def test_the_animals_table_is_read_as_people_save_it(results, text):
    clean = somapoint.report("out", animals="animals.csv")[1].read_bytes()
    Path("animals.csv").write_bytes(text.encode())
    assert somapoint.report("out", animals="animals.csv")[1].read_bytes() == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ANIMALS.replace("c,m2,treated\n", ""), "has no row for c.tif"),
        (ANIMALS.replace("m2", "m1"), "is in both group"),
        (ANIMALS + "c,m3,treated", "two different rows for c"),
        ("name,mouse\na,1", "no rows under the columns image and animal"),
    ],
)
def test_a_doubtful_animals_table_is_refused(results, run, text, cause):
    Path("animals.csv").write_text(text)
    status, _, errors = run("report", "out", "--animals", "animals.csv")
    assert status == 2 and cause in errors


def test_an_animals_total_takes_in_a_section_with_only_one_region(results):
    halves = [somapoint.Area(box(x, 0, x + 256, 512), name=n) for x, n in ((0, "V1"), (256, "M1"))]
    regions = [somapoint.Annotations.of([], areas) for areas in (halves, halves[:1])]
    somapoint.detect_to_folder("model.somapoint", ["a.tif", "b.tif"], "out", regions=regions)
    table = toys.table(somapoint.report("out", animals="animals.csv")[1])
    rows = {row["region"]: (int(row["count"]), row["sections"]) for row in table[:3]}
    assert (
        rows["All regions"] == (results + 10, "2") == (rows["V1"][0] + rows["M1"][0], rows["V1"][1])
    )


def test_equal_names_are_told_apart_by_their_folders(results):
    Path("more").mkdir()
    Path("c.tif").rename("more/a.tif")
    Path("out/c.geojson").unlink()
    somapoint.detect_to_folder("model.somapoint", "more", "out")
    with pytest.raises(somapoint.InputError, match='"a" may mean'):
        somapoint.report("out", animals="animals.csv")
    Path("animals.csv").write_text(ANIMALS.replace("c,m2", "more\\a.tif,m2"))
    rows = toys.table(somapoint.report("out", animals="animals.csv")[1])
    assert [int(row["count"]) for row in rows] == [results + 10, 50]


def test_mixed_models_are_refused_naming_the_slides_to_run_again(results, run, fluorescence_model):
    somapoint.detect_to_folder(fluorescence_model.with_min_confidence(0.123), "b.tif", "out")
    status, _, errors = run("report", "out", "--animals", "animals.csv")
    assert status == 2 and errors.strip().endswith("in: a.tif, c.tif.")
    assert not Path("out/study.csv").exists()


def test_a_failed_section_is_in_no_sum_and_is_named(results, run):
    Path("c.tif").write_bytes(b"no image")
    Path("out/c.geojson").unlink()
    run("detect", "model.somapoint", "c.tif", "--out", "out")
    assert (
        "no count, and are in no sum: c.tif" in run("report", "out", "--animals", "animals.csv")[2]
    )
    assert [toys.table("out/study.csv")[1][key] for key in ("count", "failed_sections")] == [
        "",
        "1",
    ]


def test_the_report_stands_alone_and_keeps_names_as_text(results):
    Path("animals.csv").write_text(ANIMALS.replace("m2", "=<script>alert(1)</script>"))
    Path("out/report.html").write_text("my own")
    path, table = somapoint.report("out", animals="animals.csv")
    page = path.read_text("utf-8")
    assert (path.name, Path("out/report.html").read_text()) == ("report-2.html", "my own")
    assert "<script" not in page and "&lt;script&gt;" in page
    assert toys.table(table)[1]["animal"].startswith("'=")
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert page.count('alt="Density map"') == page.count("Histogram of diameters") == 3
    assert page.count("<polygon") > 20
    for fact in (
        f"{results + 60} cells",
        somapoint.load_model("model.somapoint").id,
        "not stereological",
    ):
        assert fact in page
