from pathlib import Path

import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_array_equal
from twinkern.cases import fractions
from twinkern.files import arrays, tables
from twinkern.files.requests import Dialect, Request

VALUES = [[1.5, -2], [0.25, 3000]]


def read(tmp_path, text, name="table.csv", encoding="utf-8", **dialect):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return arrays.read(tmp_path / name, Request(dialect=Dialect(**dialect)))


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
        "Run 7, second try\n\n# calibrated\na,b\n1.5,-2\n\n0.25,3000\n\n",
        "a,b\r1.5,-2\r0.25,3000\r",
        "a,b\r\r\n1.5,-2\r\r\n0.25,3000\r\r\n",
        "sep=|\na|b\n1.5|-2\n0.25|3000\n",
        'a,b\n1.5,-2\n0.25,"3,000.0"\n',
        "a;b\n1,5;-2\n0,25;3.000,0\n",
        "a;b\n1,5;-2\n0,25;3\u202f000\n",
        "a\tb\n1.5\t\t-2\n0.25\t3000\n",
        "a b\n1.5D+00 -2\n2.5d-1 3000\n",
        "Title,,\n,,\n,a,b\n,1.5,-2\n,0.25,3000\n",
        "a,b\n1.5,-2,\n0.25,3000,\n",
        "time,a,b\n0,1.5,-2\n,,\n1,0.25,3000\n",
        ",a,b\n0,1.5,-2\n1,0.25,3000\n",
        'note,a,b\n"two\n# lines",1.5,-2\n"5"" pipe",0.25,3000\n',
        "# Columns: a b\n# -----\n1.5 -2\n0.25 3000\n",
        "name a b\nAlpha Cen 1.5 -2\nSun 0.25 3000\n",
        "Report;;\na;b;\n1,5;\u22122;\n0,25;3000;\n;;\n",
        "a,b\nmV,-\n1.5,-2\n0.25,3000\n",
        "My experiment\na b\n1.5 -2\n0.25 3000\n",
        "Sample rate,250\nChannels,2\na,b\n1.5,-2\n0.25,3000\n",
        "a b\n1.5 -2 # first\n0.25 3000\n",
        "# made by hand\n# a b\n1.5 -2\n0.25 3000\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    data = read(tmp_path, text, "TABLE.CSV")
    assert_array_equal(data.values, VALUES)
    assert data.table.signal_names == ["a", "b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("rows", [0, 30_000])
def test_any_encoding_of_a_spreadsheet(tmp_path, encoding, rows):
    name = "Größe µV" if rows == 0 else "size"
    data = read(tmp_path, f"{name};note\r\n" + "1,5;x\r\n" * rows + "2,5;20 °C à\r\n", encoding=encoding)
    assert (data.table.names[0], data.values.sum()) == (name, 1.5 * rows + 2.5)
    assert [*data.table.others()][-1][-1].as_py() == "20 °C à"


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("volts\n1,5\n2\n", [[1.5], [2]]),
        ("a,b\nNA,NA\n1,2\n", [[np.nan, np.nan], [1, 2]]),
        ('v\n1\n""\n4\n', [[1], [np.nan], [4]]),
        (",0,1\n0,5,6\n1,7,8\n", [[5, 6], [7, 8]]),
        ("Na,1,2\nK,3,4\nCl,5,6\n", [[1, 2], [3, 4], [5, 6]]),
        ("Na,1,2\nK,3,7\nCl,5,9\n", [[1, 2], [3, 7], [5, 9]]),
        ("a;b\n1,5;2,5\n#NV;4,5\n5,5;6,5\n", [[1.5, 2.5], [np.nan, 4.5], [5.5, 6.5]]),
        ("v\n1\n#N/A\n3\n", [[1], [np.nan], [3]]),
        ("a,b\n1,2\n,\n3,4\n", [[1, 2], [np.nan, np.nan], [3, 4]]),
        ("a,b\n,\n3,4\n", [[np.nan, np.nan], [3, 4]]),
        ("1 1.5D+00 2.5\n2 1.5D+00 2.5\n", [[1, 1.5, 2.5], [2, 1.5, 2.5]]),
        ("0,1,2\n3,4,5\n6,7,8\n", [[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
        ("0,1\n1,0.5\n2,0.3\n", [[0, 1], [1, 0.5], [2, 0.3]]),
        ("1,2,3\n4.5,5.5,6.5\n", [[1, 2, 3], [4.5, 5.5, 6.5]]),
        ("0\n0.5\n0.8\n0.2\n", [[0], [0.5], [0.8], [0.2]]),
        ("T,p\n20,1\n21,2\n", [[20, 1], [21, 2]]),
        ("time,age\n61,30\n58,41\n66,25\n59,33\n", [[61, 30], [58, 41], [66, 25], [59, 33]]),
        ("count\n1,234,567\n999\n", [[1234567], [999]]),
        ("1 100\n2 200\n", [[1, 100], [2, 200]]),
        ("1 2 3 Sun\n4 5 6\n7 8 9 HD 1234\n", [[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        ("1,2 #first\n3,4\n", [[1, 2], [3, 4]]),
        (",400.5,410.5\n0,1,2\n1,3,4\n", [[1, 2], [3, 4]]),
        ('"a" "b"\n"1" 1.5 10\n"2" 2.5 20\n', [[1.5, 10], [2.5, 20]]),
        ("a\tb\n1\t1.5\t10\n2\t2.5\t20\n", [[1.5, 10], [2.5, 20]]),
        (
            '"TOA5","st"\n"TIMESTAMP","RECORD","T"\n"TS","RN","degC"\n"","","Avg"\n"2020-01-01",0,1.5\n',
            [[1.5]],
        ),
        ("0.5-101 1\n", [[0.5e-101, 1]]),
        ("# missing_value = -9999\n1\n-9999\n", [[1], [np.nan]]),
        ("#1,2\n3,4\n", [[3, 4]]),
        ("18446744073709551615\n1\n", np.array([[2**64 - 1], [1]], "u8")),
        ("v,note\n1,start\n" + "2,\n" * 300, [[1]] + [[2]] * 300),
        ("Flow\n3 runs in all\n---\n7\n8\n", [[7], [8]]),
        ("1 2 3\n", [[1, 2, 3]]),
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
        ("a;b\n1,5;2.500\n2,5;3.125\n", "line 2 has '2.500'"),
        ("v\n#DIV/0!\n1\n", "line 2 has '#DIV/0!'"),
        ("v\nabout 1.5\n1\n", "line 2 has 2 cells"),
        ("name,v\nx,ERR\ny,1\nz,2\n", "line 2 has 'ERR'"),
        ("day,v\n2024-01-01,lost\n2024-01-02,1\n2024-01-03,2\n", "line 2 has 'lost'"),
        ("sample,Pb,Cd\nblank,bdl,bdl\ns1,1,2\n", "line 2 may be a header or data"),
        (",0.1,1\n5,1,2\n7,3,4\n", "may be a header or data"),
        ("name,a\nx,1\ny,4\n,5\n", "--skip 0,1"),
        ("name,a\nx,1\ny,4\nz,7\nMean,4\nSD,3\n", "--skip 0,2"),
        ("a,b\n1,5%\n2,6%\n", "line 2 has '5%'"),
        ("a,b\n1,ERR\n2,ERR\n3,ERR\n4,5\n", "line 2 has 'ERR'"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1 names 2 columns"),
        ('v,note\n1,"5 in\n2,ok\n3,"6 in\n', "line 2 has a quotation mark"),
        ("1,2\na,b\n3,4\n5,6\n", "line 2 has 'a'"),
        ("1,5\n2,05\n", "one number or two"),
        ("channel,v\n#1,10\nref,20\n", "line 2 may be a comment or a row"),
        ("a,b\n", "no rows of numbers"),
        ("", "no rows of numbers"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, text, words):
    with pytest.raises(ValueError, match=words):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "option", "readings"),
    [
        ("count\n1,234\n2,345\n999\n", "--decimal", {"--decimal .": [4578], "--decimal ,": [1002.579]}),
        (
            "0,1,2\n10.5,20.5,30.5\n10.5,20.5,30.5\n",
            "--header",
            {"--header": [21, 41, 61], "--no-header": [21, 42, 63]},
        ),
        ("0,1,2\n7,7,1\n8,1,1\n", "--header", {"--header": [15, 8, 2]}),
        ("0\n10.5\n10.5\n", "--header", {"--header": [21]}),
        ("name,2020,2021\nx,1,2\ny,3,4\n", "--header", {"--header": [4, 6], "--no-header": [2024, 2027]}),
        ("400,410,420\n0.1,0.2,0.3\n0.2,0.3,0.1\n", "--header", {"--header": [0.3, 0.5, 0.4]}),
        ("nm,400,410\n1,2,3\n1,2,3\n", "--header", {"--header": [2, 4, 6]}),
        (
            "value\n1 234,5\n2 234,5\n",
            "--delimiter",
            {"--delimiter tab": [3469], "--delimiter blank": [3, 469]},
        ),
        ("v\n1\n2\n\n4\n", "--delimiter", {"--delimiter tab": [None], "--delimiter blank": [7]}),
        ("3 0.5\nx y z\n1 2 3\n", "--skip", {"--skip 1": [1, 2, 3]}),
        ("what,v\nx,1\ny,2\nTotal,3\n", "--skip", {"--skip 0,1": [3], "--skip 0,0": [6]}),
        ("t,1,2\n0,5,6\n1,7,8\n", None, {"": [12, 14], "--columns @2,@3": [12, 14], "--columns =2": [14]}),
        ("a,,b\n1,,5\n2,,6\n", None, {"--columns 3": [11]}),
    ],
)
def test_an_option_settles_what_has_two_readings(command, tmp_path, text, option, readings):
    (tmp_path / "in.csv").write_text(text)
    line = ["reduce", "in.csv", "--op", "sum", "--json"]
    if option:
        assert option in command(*line, code=2).err
    for options, sums in readings.items():
        assert command(*line, *options.split()).json["values"] == pytest.approx(sums)


def test_a_position_that_is_another_columns_name_is_refused(command, tmp_path):
    (tmp_path / "in.csv").write_text("t,1,2\n0,5,6\n1,7,8\n")
    assert "both a name and" in command("reduce", "in.csv", "--op", "sum", "--columns", "2,3", code=2).err


@pytest.mark.parametrize(
    ("late", "words"),
    [
        ("1;x;\n", "line 60002 has 'x'"),
        ("1;2;3;4\n", "line 60002 has 4 cells"),
        ("1;2.5;\n", "line 60002 has '2.5'"),
        ("1;2;3\n", "line 60002 fills a column"),
        ('1;"2;\n', "line 60002 has a quotation mark"),
    ],
)
def test_what_the_first_lines_did_not_show_is_refused_with_its_line(tmp_path, late, words):
    with pytest.raises(ValueError, match=words):
        read(tmp_path, "a;b;\n" + "1,5;2;\n" * 60_000 + late + "1;2;\n")


def test_marks_and_gaps_that_first_come_late(tmp_path):
    values = read(
        tmp_path, "a\tb\n" + "1\t2\n" * 70_000 + "\t\n" * 140_000 + "1,5\t2\n" + "\t\n" * 140_000
    ).values
    assert (len(values), np.nansum(values[:, 0])) == (210_001, 70_001.5)


@pytest.mark.parametrize(
    "name", ["time", "t", "Time (s)", "Timestamp", "time_ms", "Sample Index", "", "Zeit"]
)
def test_a_time_or_index_column_is_carried_over(command, tmp_path, name):
    (tmp_path / "in.csv").write_text(f"{name},u\n0,0\n1,1\n2,2\n10,5\n")
    command("detrend", "in.csv", "-o", "out.csv", "--type", "constant")
    assert (tmp_path / "out.csv").read_text() == f"{name},u\n0,-2.0\n1,-1.0\n2,0.0\n10,3.0\n"
    assert command("reduce", "in.csv", "--op", "sum", "--json").json["values"] == [8]
    command("reduce", "in.csv", "--op", "sum", "--axis", 1, "-o", "rows.csv")
    assert (tmp_path / "rows.csv").read_text().endswith("\n10,5.0\n")


def test_times_go_to_other_formats_as_coordinates(command, tmp_path):
    (tmp_path / "in.csv").write_text("time (ms),u\n0,0\n4,1\n8,7\n")
    command("detrend", "in.csv", "-o", "out.wav")
    assert arrays.read(tmp_path / "out.wav").sample_rate == 250
    (tmp_path / "in.csv").write_text("time,u\n0,0\n4,1\n9,7\n")
    command("detrend", "in.csv", "-o", "out.npy")
    assert [axis.labels for axis in arrays.read(tmp_path / "out.npy").axes] == [[0, 4, 9], ["u"]]


@pytest.mark.parametrize("name", ["out.csv", "out.txt"])
def test_a_wide_result_reads_back(command, tmp_path, name):
    np.save("in.npy", x := fractions((4, 8000)))
    command("detrend", "in.npy", "-o", name)
    assert_array_equal(arrays.read(tmp_path / name).values, tk.detrend(x))


def test_a_table_larger_than_the_cap_goes_in_pieces(command, tmp_path):
    x = fractions((150_000, 2), "float64")
    np.savetxt("in.csv", np.column_stack([np.arange(len(x)), x]), "%.17g", ",", header="t,a,b", comments="")
    assert "in pieces" in command("detrend", "in.csv", "-o", "out.csv", "--max-memory", "4M").out
    found = np.loadtxt("out.csv", delimiter=",", skiprows=1)
    assert_array_equal(found, np.column_stack([np.arange(len(x)), tk.detrend(x, 0)]))


def test_the_format_of_a_file_whose_extension_does_not_tell(command, tmp_path):
    (tmp_path / "run.log").write_text("1 2\n3 4\n")
    np.save("x.npy", [1, 10])
    assert "give --format" in command("gemv", "run.log", "x.npy", code=2).err
    assert command("gemv", "run.log", "x.npy", "--format", "csv", "--json").json["values"] == [21, 43]
    assert "one of npy" in command("gemv", "run.log", "x.npy", "--format", "xls", code=2).err


def test_names_and_text_carry_over_and_stay_text(command, tmp_path):
    (tmp_path / "in.csv").write_text('note,=volts\n=1+1,1\n"a, b",3\n')
    command("detrend", "in.csv", "-o", "out.csv", "--type", "constant")
    assert (tmp_path / "out.csv").read_text() == "note,'=volts\n'=1+1,-1.0\n\"a, b\",1.0\n"


def test_an_instruments_own_file(command, data):
    summary = command("reduce", data / "signals/OpenBCI_GUI-v6-first-8s.txt", "--op", "mean", "--json").json
    assert dict(zip(summary["columns"], summary["values"], strict=True))["EXG Channel 0"] == pytest.approx(
        64361.31005
    )
    command("detrend", data / "signals/OpenBCI_GUI-v6-first-8s.txt", "-o", "out.csv")
    first = Path("out.csv").read_text().splitlines()[2].split(",")
    assert (first[0], first[22], first[24]) == ("0", "1557936053329", "12:00:53.329")


def test_reference_data_under_a_long_preamble(data):
    paths = sorted((data / "signals/nist").iterdir())
    assert [len(tables.read(path).values) for path in paths] == [200, 218, 50, 100, 3, 1001, 1001, 1001]
