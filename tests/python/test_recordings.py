"""EDF, BDF, BrainVision, and raw records."""

import datetime
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.files import arrays

edfio = pytest.importorskip("edfio")
mne = pytest.importorskip("mne")


@pytest.mark.parametrize(
    ("name", "options", "mean"),
    [
        ("test.bdf", "--as-stored", 469542.33447265625),
        ("test.vhdr", "--as-stored", 0.23278481012658228),
        ("test.vhdr", "", 0.23278481012658228 / 2),
        ("test.eeg", "", 0.23278481012658228 / 2),
        ("XLINE00.DT1", "--dtype int16 --shape -1,1900 --record-header 128", -125.97421052631579),
    ],
)
def test_real_recordings_have_their_published_means(command, data, name, options, mean):
    summary = command("reduce", data / "signals" / name, "--op", "mean", "--json", *options.split()).json
    assert summary["values"][0] == pytest.approx(mean, rel=1e-7)


@pytest.mark.parametrize(("name", "output"), [("test.bdf", "out.bdf"), ("test.vhdr", "out.edf")])
def test_mne_reads_a_recording_without_its_offsets(command, data, name, output):
    command("detrend", data / "signals" / name, "-o", output, "--type", "constant")
    before, after = (
        mne.io.read_raw(each, verbose="error").pick(range(20)) for each in (data / "signals" / name, output)
    )
    assert (after.ch_names, after.info["sfreq"]) == (before.ch_names, before.info["sfreq"])
    assert after.info["meas_date"] == before.info["meas_date"].replace(microsecond=0)
    assert len(after.annotations) == len(before.annotations)
    volts = before.get_data()
    assert_allclose(
        after.get_data(), volts - volts.mean(axis=1, keepdims=True), atol=np.ptp(volts, axis=1).max() / 2**15
    )


@pytest.mark.parametrize("output", ["out.bdf", "out.edf"])
def test_triggers_are_no_signal(command, data, output):
    command("detrend", data / "signals/test.bdf", "-o", output)
    assert mne.find_events(mne.io.read_raw(output, verbose="error"), shortest_event=1).tolist() == [
        [589, 0, 128]
    ]


@pytest.fixture
def night(command):
    eeg, breath = np.random.default_rng(0).normal(50, 20, 1000), np.arange(10.0)
    signals = [
        edfio.EdfSignal(eeg, 100, label="EEG Fpz", physical_dimension="uV"),
        edfio.EdfSignal(breath, 1, label="Resp"),
    ]
    edfio.Edf(
        signals,
        patient=edfio.Patient(code="P7"),
        recording=edfio.Recording(startdate=datetime.date(2001, 2, 3)),
        starttime=datetime.time(22, 30),
        annotations=[edfio.EdfAnnotation(2.5, None, "lights off")],
    ).write("night.edf")
    return eeg


def test_signals_of_one_rate_are_chosen_and_keep_their_header(command, night):
    assert "100Hz, 1Hz; choose one" in command("reduce", "night.edf", "--op", "mean", code=2).err
    command("detrend", "night.edf:100Hz", "-o", "out.edf", "--type", "constant")
    found = edfio.read_edf("out.edf")
    assert_allclose(found.get_signal("EEG Fpz").data, night - night.mean(), atol=0.01)
    assert (found.signals[0].physical_dimension, found.patient.code) == ("uV", "P7")
    assert found.startdatetime == datetime.datetime(2001, 2, 3, 22, 30)
    assert found.annotations == (edfio.EdfAnnotation(2.5, None, "lights off"),)


def test_a_recording_is_not_taken_for_an_earlier_result(command, night):
    Path("other.edf").write_bytes(Path("night.edf").read_bytes())
    assert "--overwrite" in command("detrend", "night.edf:1Hz", "-o", "other.edf", code=2).err


def test_a_recording_that_is_cut_short_is_refused(command, night):
    Path("night.edf").write_bytes(Path("night.edf").read_bytes()[:-300])
    assert "cannot read night.edf" in command("reduce", "night.edf:1Hz", "--op", "mean", code=2).err


def test_records_with_headers(command):
    traces = np.arange(12, dtype=">i2").reshape(3, 4)
    Path("line.sgy").write_bytes(b"file" + b"".join(b"head!" + each.tobytes() for each in traces))
    line = [
        "detrend",
        "line.sgy",
        "-o",
        "out.npy",
        "--type",
        "constant",
        "--dtype",
        ">i2",
        "--offset",
        4,
        "--shape",
        "-1,4",
    ]
    command(*line, "--record-header", 5)
    assert_array_equal(arrays.read(Path("out.npy")).values, [[-1.5, -0.5, 0.5, 1.5]] * 3)
    assert "records of 14 do not make" in command(*line, "--record-header", 6, code=2).err
