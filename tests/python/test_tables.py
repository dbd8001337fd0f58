import numpy as np
import pytest
from numpy.testing import assert_array_equal
from twinkern.cases import fractions
from twinkern.files import arrays, tables

VALUES = [[1.5, -2], [0.25, 3000]]


def read(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return arrays.read(tmp_path / name).table


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,-2\n0.25,3000\n",
        "\ufeffa,b\r\n1.5,-2\r\n0.25,3e3",
        "a;b\n1,5;-2\n0,25;3000\n",
        "a\tb\n1,5\t-2\n0,25\t3000\n",
        '"a","b"\n"1,5","-2"\n"0,25","3000"\n',
        "a, b\n1.5, -2\n0.25, 3000\n",
        "  a     b\n1.5    -2\n.25 +3000\n",
        "Run 7, second try\n\n# calibrated\na,b\n1.5,-2\n\n,\n0.25,3000\n\n",
        "Report;;\na;b;\n1,5;\u22122;\n0,25;3000;\n;;\n",
        "a,b\nmV,-\n1.5,-2\n0.25,3000\n",
        "My experiment\na b\n1.5 -2\n0.25 3000\n",
        "Sample rate,250\nChannels,2\na,b\n1.5,-2\n0.25,3000\n",
        "a b\n1.5 -2 # first\n0.25 3000\n",
        "# made by hand\n# a b\n1.5 -2\n0.25 3000\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    table = read(tmp_path, text, "TABLE.CSV")
    assert_array_equal(table.values, VALUES)
    assert table.names == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("volts\n1,5\n2\n", [[1.5], [2]]),
        ("a,b\nNA,NA\n1,2\n", [[np.nan, np.nan], [1, 2]]),
        ('v\n1\n""\n4\n', [[1], [np.nan], [4]]),
        (",0,1\n0,5,6\n1,7,8\n", [[0, 5, 6], [1, 7, 8]]),
        ("v,note\n1,start\n" + "2,\n" * 300, [[1]] + [[2]] * 300),
        ("Flow\n3 runs in all\n---\n7\n8\n", [[7], [8]]),
        ("1 2 3\n", [[1, 2, 3]]),
        ("name,2020,2021\nx,1,2\ny,3,4\n", [[1, 2], [3, 4]]),
        ("x,1990,2021\ny,1985,2004\n", [[1990, 2021], [1985, 2004]]),
        ("Date,400,500\n2024-01-01,1,2\n2024-01-02,3,4\n", [[1, 2], [3, 4]]),
        ("Na\n140\n142\n", [[140], [142]]),
        ("1 2 # x\n3 4\n", [[1, 2], [3, 4]]),
        ("n, v\n1, 0.5\n2, 0.7\n", [[1, 0.5], [2, 0.7]]),
        ("Datum;a\n01.02.2024;1,5\n02.02.2024;2,5\n", [[1.5], [2.5]]),
        ("a,b\n1,\nNA,2\n", [[1, np.nan], [np.nan, 2]]),
        ("9007199254740993\n1\n", [[9007199254740993], [1]]),
    ],
)
def test_other_shapes_of_table(tmp_path, text, values):
    assert_array_equal(read(tmp_path, text).values, values)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2\n3\n4,5\n", "line 3 has 1 cells"),
        ("a,b\n1,2\n3,x4\n4,5\n", "line 3 has 'x4'"),
        ("a,b\n1,2\n#DIV/0!,3\n4,5\n", "line 3 has '#DIV/0!'"),
        ('v,note\n1,ok\n2,"5 in\n3,ok\n', "line 3 has a quotation mark"),
        ("My data\n1,2\n3,4\n", "one number or two"),
        ("1O0\n2\n3\n", "line 1 has '1O0'"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1 has 2 cells"),
        ("1,x2\n3,4\n4,5\n", "line 1 has 'x2'"),
        ("a;b\n1,5;2\n2.5;3\n", "another decimal mark"),
        ("a\tb\n1,500\t2\n250\t3\n", "thousands or a fraction"),
        ("a;b\n1.234,5;2\n2.000,5;3\n", "line 2 has '1.234,5'"),
        ("1,5\n2,05\n", "one number or two"),
        ("channel,v\n#1,10\nref,20\n", "line 2 may be a comment or a row"),
        ("a,b\n", "no rows of numbers"),
        ("", "no rows of numbers"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, text, words):
    with pytest.raises(ValueError, match=words):
        read(tmp_path, text)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_text_keeps_every_bit(tmp_path, dtype):
    values = fractions((50, 3), dtype) ** 9
    tables.write(tmp_path / "out.tsv", tables.Table(values))
    assert_array_equal(tables.read(tmp_path / "out.tsv").values.astype(dtype), values)


def test_names_and_text_carry_over_and_stay_text(command, tmp_path):
    (tmp_path / "in.csv").write_text('note,=volts\n=1+1,1\n"a, b",3\n')
    command("detrend", "in.csv", "-o", "out.csv", "--type", "constant")
    assert (tmp_path / "out.csv").read_text() == "note,'=volts\n'=1+1,-1.0\n\"a, b\",1.0\n"


def test_an_instruments_own_file(command, data):
    summary = command("reduce", data / "signals/OpenBCI_GUI-v6-first-8s.txt", "--op", "mean", "--json").json
    assert dict(zip(summary["columns"], summary["values"], strict=True))["EXG Channel 0"] == pytest.approx(
        64361.31005
    )


def test_reference_data_under_a_long_preamble(data):
    paths = sorted((data / "signals/nist").iterdir())
    assert [len(tables.read(path).values) for path in paths] == [200, 218, 50, 100, 3, 1001, 1001, 1001]
