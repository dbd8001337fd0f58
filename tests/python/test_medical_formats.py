"""DICOM, NRRD and MetaImage. pydicom writes the DICOM files, and nibabel says where the voxels are."""

import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.files import arrays

sitk = pytest.importorskip("SimpleITK")
pydicom = pytest.importorskip("pydicom")

STORED = np.random.default_rng(0).integers(0, 2000, (5, 6, 7), "uint16")


def write_series(folder, number=1, heights=(0, 2.5, 5, 7.5, 10), slopes=(1,) * 5, tilt=0):
    """Neither the files' names nor their instance numbers are in the slices' order."""
    Path(folder).mkdir(exist_ok=True)
    for place, (height, slope) in enumerate(zip(heights, slopes, strict=True)):
        each = pydicom.Dataset()
        each.set_pixel_data(STORED[place], "MONOCHROME2", 16)
        each.SOPClassUID, each.Modality = pydicom.uid.CTImageStorage, "CT"
        each.SeriesInstanceUID, each.SeriesNumber, each.SeriesDescription = (
            f"1.2.3.{number}",
            number,
            "Head CT",
        )
        each.InstanceNumber, each.PixelSpacing = 3 * place % 5, [0.8, 0.5]
        each.ImageOrientationPatient, each.ImagePositionPatient = (
            [1, 0, 0, 0, 1, 0],
            [-20, 30 + tilt * height, height],
        )
        each.RescaleSlope, each.RescaleIntercept = slope, -1024
        each.save_as(f"{folder}/IM{number}{2 * place % 5}", enforce_file_format=True)


@pytest.mark.parametrize("tilt", [0, 0.25])
def test_a_series_gives_a_map_in_the_patients_space(command, tilt):
    write_series("ct", tilt=tilt)
    command("entropy", "ct", "-o", "map.nii.gz", "--window", "3", "--bins", 8)
    image = nibabel.load("map.nii.gz")
    assert_array_equal(image.get_fdata(), tk.local_entropy(STORED.T.astype(int) - 1024, 3, bins=8))
    assert_allclose(image.affine @ [2, 1, 4, 1], [20 - 2 * 0.5, -30 - 0.8 - tilt * 10, 10, 1], 1e-6)


def test_each_slice_has_its_own_slope(command):
    write_series("pet", slopes=(slopes := [1, 0.25, 3, 40.5, 1]))
    assert_array_equal(arrays.read(Path("pet")).values, STORED.T * np.array(slopes) - 1024)


def test_several_series_are_listed(command):
    write_series("study", 1)
    write_series("study", 2, slopes=[2] * 5)
    assert "1-Head-CT, 2-Head-CT" in command("entropy", "study", code=2).err
    assert_array_equal(arrays.read(Path("study:2-Head-CT")).values, STORED.T * 2.0 - 1024)


@pytest.mark.parametrize("heights", [(0, 2.5, 5, 10, 12.5), (0, 0, 2.5, 2.5, 5), (1,) * 5])
def test_missing_and_repeated_slices_are_refused(command, heights):
    write_series("ct", heights=heights)
    assert "mm apart" in command("entropy", "ct", code=2).err


def test_a_damaged_last_slice_is_named(command):
    write_series("ct")
    Path("ct/IM13").write_bytes(Path("ct/IM13").read_bytes()[:-50])
    assert "IM13" in command("entropy", "ct", code=2).err


def test_a_vtk_image_of_a_series_is_in_its_frame(command):
    pytest.importorskip("vtk")
    write_series("ct")
    command("entropy", "ct", "-o", "map.vti", "--window", 3)
    assert b'Origin="-20 30 0"' in Path("map.vti").read_bytes()
    assert arrays.read(Path("map.vti")).affine == arrays.read(Path("ct")).affine


def test_a_dose_is_scaled():
    path = pydicom.data.get_testdata_file("rtdose.dcm", download=False)
    assert arrays.read(Path(path)).values.max() == pytest.approx(1.254)


@pytest.mark.parametrize(
    ("written", "output"), [("a.nrrd", "a.nrrd"), ("a.mha", "a.mha"), ("a.mhd", "a.raw")]
)
def test_another_programs_image_is_not_replaced(command, written, output):
    sitk.WriteImage(oblique(), written)
    np.save("in.npy", STORED)
    assert "--overwrite" in command("entropy", "in.npy", "-o", output, "--window", 3, code=2).err


def oblique():
    image = sitk.GetImageFromArray(STORED)
    image.SetSpacing([0.5, 0.8, 2.5])
    image.SetOrigin([3, -4, 5])
    image.SetDirection(sitk.Euler3DTransform([0, 0, 0], 0.1, 0.2, 0.3).GetMatrix())
    return image


@pytest.mark.parametrize("source", ["in.nrrd", "in.nhdr", "in.mha", "in.mhd", "in.nii.gz"])
@pytest.mark.parametrize("result", ["out.nrrd", "out.mha", "out.nii"])
def test_results_lie_where_their_inputs_do(command, source, result):
    sitk.WriteImage(image := oblique(), source, useCompression=True)
    sitk.WriteImage(image > 100, "mask.nii.gz")
    command("entropy", source, "-o", result, "--window", "5mm", "--mask", "mask.nii.gz")
    found = sitk.ReadImage(result)
    assert_array_equal(sitk.GetArrayFromImage(found), tk.local_entropy(STORED, (3, 7, 11), mask=STORED > 100))
    for part in ("Spacing", "Origin", "Direction"):
        assert_allclose(getattr(found, f"Get{part}")(), getattr(image, f"Get{part}")(), atol=1e-6)


@pytest.mark.parametrize("header", ["in.mhd", "in.nhdr"])
def test_the_values_of_a_detached_header_are_an_input(command, header):
    sitk.WriteImage(oblique(), header)
    assert "it is an input" in command("entropy", header, "-o", "in.raw", "--window", 3, code=2).err


@pytest.mark.parametrize("name", ["cut.nrrd", "cut.mha"])
def test_a_file_that_is_cut_short_is_refused(command, name):
    sitk.WriteImage(oblique(), name)
    Path(name).write_bytes(Path(name).read_bytes()[:-40])
    assert f"cannot read {name}" in command("entropy", name, code=2).err


def test_a_missing_extra_is_named_before_any_work(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    assert "twinkern[itk]" in command("entropy", "absent.npy", "-o", "a.nrrd", "--window", 3, code=2).err
