"""The commands entropy and glcm."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import twinkern as tk
from numpy.testing import assert_array_equal
from twinkern import plots
from twinkern.files import arrays
from twinkern.files.data import Axis, Data


@pytest.fixture
def scan(command):
    """With voxels of 1 x 1 x 2.5 mm, and a mask that is off its middle."""
    values = np.random.default_rng(0).normal(100, 30, (14, 12, 9)).astype("float32")
    mask = np.zeros(values.shape, "uint8")
    mask[2:8, 3:9, 6:] = 1
    for name, array in (("scan", values), ("mask", mask)):
        image = nibabel.Nifti1Image(array, np.diag([1, 1, 2.5, 1]))
        image.header.set_xyzt_units("mm")
        image.to_filename(f"{name}.nii")
    return values, mask > 0


@pytest.mark.parametrize(
    ("window", "widths"), [("5mm", (5, 5, 3)), ("0.4cm", (5, 5, 1)), ("3mm,7 mm,1", (3, 7, 1))]
)
def test_a_window_in_physical_units(command, scan, window, widths):
    command("entropy", "scan.nii", "-o", "map.npy", "--window", window)
    assert_array_equal(np.load("map.npy"), tk.local_entropy(scan[0], widths))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("plain.npy -o map.npy --window 5mm", "the input has no spacing"),
        ("scan.nii -o map.npy --window 9,9,9mm", "give each width a unit"),
        ("scan.nii -o map.npy --window 5s", "spacing is in mm"),
        ("scan.nii -o map.npy --window 1mm", "holds one point"),
        ("scan.nii -o map.npy", "needs both --window and -o"),
        ("scan.nii --edges 1,3,2", "edges must increase"),
    ],
)
def test_bad_input_is_named(command, scan, arguments, words):
    np.save("plain.npy", scan[0])
    assert words in command("entropy", *arguments.split(), code=2).err


def test_the_summary_is_of_the_inside(command, scan):
    values, mask = scan
    summary = command(
        "entropy", "scan.nii", "-o", "map.npy", "--window", 3, "--mask", "mask.nii", "--json"
    ).json
    inside = tk.local_entropy(values, 3, mask=mask)[mask]
    assert (summary["min"], summary["mean"]) == pytest.approx((inside.min(), inside.mean()))


def test_a_slice_is_drawn_through_the_mask_and_in_proportion(scan):
    values, mask = scan
    named = (Axis("z", "space", 5, "mm"), Axis("y", "space", 2, "mm"), Axis("x", "space", 0.05, "cm"))
    axes = plots.figure().subplots()
    plots.image(axes, Data(values.T, named), "", "", mask.T)
    assert axes.get_aspect() == pytest.approx(4)
    assert_array_equal(axes.images[0].get_array().filled(0), (values * mask).T[7])


@pytest.mark.parametrize("memory", [[], ["--max-memory", "4M"]])
def test_one_number_for_whole_files(command, memory):
    a, noise = np.random.default_rng(0).standard_t(3, (2, 70, 80, 90))
    for name, values in (("a", a), ("b", a + noise), ("mask", noise > -1)):
        np.save(f"{name}.npy", values)
    found = command(
        "entropy", "a.npy", "b.npy", "--measure", "mi", "--mask", "mask.npy", "--json", *memory
    ).json
    assert ("in pieces" in found["input"]) == bool(memory)
    assert found["values"] == tk.mutual_information(a, a + noise, mask=noise > -1)


@pytest.mark.parametrize("window", [7, 13])
@pytest.mark.parametrize("components", [2, 3])
def test_unrelated_vector_fields_share_nothing(command, window, components):
    for name, field in zip(
        "ab", np.random.default_rng(0).normal(size=(2, 24, 24, 24, components)), strict=True
    ):
        np.save(f"{name}.npy", field)
    arguments = ("-o", "map.npy", "--window", window, "--vectors", "--measure", "nmi", "--json")
    assert command("entropy", "a.npy", "b.npy", *arguments).json["mean"] < 0.08
    assert command("entropy", "a.npy", "a.npy", *arguments).json["mean"] == 1


@pytest.mark.parametrize("output", ["maps.nii.gz", "maps.h5", "maps.npy"])
def test_features_are_channels(command, scan, output):
    values, mask = scan
    command(
        "glcm",
        "scan.nii",
        "-o",
        output,
        "--window",
        "5mm",
        "--bin-width",
        25,
        "--mask",
        "mask.nii",
        "--plot",
        "a.png",
    )
    expected = tk.local_glcm(values, (5, 5, 3), bin_width=25, mask=mask)
    written = arrays.read(Path(output))
    assert_array_equal(written.values, np.stack(list(expected.values()), -1))
    assert written.axes[-1].labels == list(expected)


@pytest.mark.parametrize("names", ["ZYX", "TCYX"])
@pytest.mark.parametrize("features", ["contrast", "contrast,imc1"])
def test_texture_of_a_microscopes_stack(command, names, features):
    stack = np.random.default_rng(0).integers(0, 255, (3, 2, 10, 11)[-len(names) :], "uint8")
    tifffile.imwrite("stack.tif", stack, imagej=True, metadata={"axes": names})
    command("glcm", "stack.tif", "-o", "maps.tif", "--window", 3, "--features", features)
    expected = tk.local_glcm(stack, [3 if name in "ZYX" else 1 for name in names], features.split(","))
    assert_array_equal(arrays.read(Path("maps.tif")).values, np.squeeze(list(expected.values())))
