"""Tables of clicks, animals and groups: which column is read, and that no row is lost."""

from pathlib import Path

import pytest

from somapoint import InputError, read_annotations
from somapoint.annotations.clicked_image import ClickedImage
from somapoint.annotations.subjects import get_project_subjects, read_groups, read_subjects
from somapoint.cells.section import Section

SECTIONS = [Section(name, f"/slides/{name}") for name in ("a.tif", "b.tif")]
POINTS = [[10, 20], [30, 60]]


@pytest.fixture
def write_table(tmp_path):
    def write(text):
        (tmp_path / "table.csv").write_bytes(text.encode())
        return tmp_path / "table.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "Image,Animal,Group,Experiment,Animal ID,File\na,m1,ctl,E1,7,b\nb,m2,shock,E1,8,a\n",
        "File,Animal ID,Experiment,Image,Animal,Group\nb,7,E1,a,m1,ctl\na,8,E1,b,m2,shock\n",
        "Image_Name,Animal ID,Experiment\na,m1,ctl\nb,m2,shock\n",
        'image,animal,group,notes,notes\na,m1,ctl,"torn,\nthin"\nb,m2,shock\nChecked twice\n',
    ],
)
def test_exact_title_beats_a_synonym_in_any_order(write_table, text):
    assert read_subjects(write_table(text), SECTIONS) == [("m1", "ctl"), ("m2", "shock")]
    assert read_groups(write_table(text), [Path("a.tif"), Path("b.tif")]) == ["ctl", "shock"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "File,Slide,Animal\na,b,m1\nb,a,m2\n",
            '"File" and "Slide" could each be the column image',
        ),
        ("image,animal,Group,group\na,m1,x,y\nb,m2,x,y\n", '"Group" and "group" could each be'),
        ('image,animal,group\na,m1,ctl\nb,"m2,shock', "line 3 opens a quote"),
        ('image,animal,group\nb,m2,shock\na,m1,"ctl\nc,m3,ctl\n', "line 3 opens a quote"),
        ("image,animal,group\na,m1,ctl\nb\n", 'line 3 ends before the column "group"'),
        ("image,animal,group\na,m1,ctl\nb,shock\n", 'line 3 ends before the column "group"'),
        ("image,animal,group\na,m1,ctl\nb,m2,shock, high\n", "line 3 has more cells"),
        ("image,animal,group\na,m1,ctl\n,m3,ctl\nb,m2,shock\n", "line 3 names no image"),
    ],
)
def test_ambiguous_animals_table_is_refused(write_table, text, cause):
    with pytest.raises(InputError, match=cause):
        read_subjects(write_table(text), SECTIONS)


def test_blank_animal_is_kept_as_blank(write_table):
    path = write_table("image,animal,group\na,m1,ctl\nb,,\n")
    assert read_subjects(path, SECTIONS) == [("m1", "ctl"), ("", "")]


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ([{"Animal": "m1", "Animal ID": "7", "Group": "ctl", "Experiment": "E1"}], [("m1", "ctl")]),
        ([{"Animal": "m1"}, {"animal_id": "m2", "Experiment": "ctl"}], [("m1", ""), ("m2", "ctl")]),
        ([{"Group": "ctl", "Experiment": "E1"}, {"Experiment": "E1"}], [("", "ctl"), ("", "")]),
    ],
)
def test_exact_metadata_key_beats_a_synonym_throughout_a_project(metadata, expected):
    assert get_project_subjects([("a.tif", each) for each in metadata]) == expected


def test_two_spellings_of_a_metadata_key_are_refused():
    with pytest.raises(InputError, match=r'a\.tif: "Animal" and "animal" could each be'):
        get_project_subjects([("a.tif", {"Animal": "m1", "animal": "m2"})])


def test_exact_title_beats_a_synonym_among_clicks(write_table):
    text = "Centroid X,x,y,Centroid Y,Classification,class,z-slice,z\n1,2,3,4,Glia,Neuron,5,6\n"
    clicks = read_annotations(write_table(text))
    assert (clicks.points_xy.tolist(), clicks.planes.tolist()) == ([[2, 3]], [[6, 0]])
    assert clicks.classes.tolist() == ["Neuron"]


@pytest.mark.parametrize(
    "text",
    [
        'x,y,notes\n10,20,"faint,\r\nat the edge"\n30,60,"big" cell\n',
        "x,y,notes\n10,20\n30,60,max\n",
        "class,x,y\nSD,10,20\nSD,30,60\n",
        "cell,x,y\n1,10,20\n2,30,60\nMean,20,40\nSD,14.1,28.3\nMin,10,20\nMax,30,60\nTotal:,2,\n",
        "cell,x,y\n1,10,20\nTotal,10,20\n2,30,60\nTotal,30,60\nTotal,40,80\n",
        "x,y,notes\n10,20,\n30,60,\n40,80,Total\n",
        "image,x,y\na.tif,10,20\nb.tif,1,1\na,30,60\n",
    ],
)
def test_every_click_and_no_summary_is_read(write_table, text):
    assert read_annotations(write_table(text), ClickedImage("a.tif")).points_xy.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('x,y,notes\n1,2,\n3,4,"faint\n5,6,\n', "line 3 opens a quote"),
        ('x,y,notes\n1,2,"faint\n3,4,"dim\n5,6,\n', "line 2 opens a quote"),
        ('x,y,notes\n1,2,"\n3,4,"\n5,6,\n', "line 2 opens a quote"),
        ('x,y,"notes\n1,2,\n', "line 1 opens a quote"),
        pytest.param('x,y,notes\n1,2,"faint\n' + "3,4,\n" * 30_000, "line 2 opens a", id="long"),
        ("x,y,X px\n1,2,3\n", '"x" and "X px" could each be the column x'),
        ("x,y,class,Class\n1,2,Neuron,Glia\n", '"class" and "Class" could each be'),
        ("x,y\n1,2\n3\n", 'line 3 has ""'),
        ("image,x,y\na.tif,1,2\n,3,4\n", "line 3 names no image"),
        ("x,y,image\n1,2,a.tif\n3,4\n", "line 3 names no image"),
        ("image,x,y\na.tif,1,2\nA.tif,3,4\n", 'line 3 names the image "A.tif"'),
        ("class,x,y\nNeuron,1,2\nNeuron,90,80\nMax,30,40\n", 'line 4 is labelled "Max"'),
        ("1,2\n3,4\nx,y\n", "line 1 has coordinates, but is above the header"),
    ],
)
def test_click_table_that_would_lose_rows_is_refused(write_table, text, cause):
    with pytest.raises(InputError, match=cause):
        read_annotations(write_table(text), ClickedImage("a.tif"))
