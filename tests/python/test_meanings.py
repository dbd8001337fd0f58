"""What a file says of its numbers is applied, guides the job, and is put back."""

import wave
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import scipy.io.wavfile
import scipy.sparse
import tifffile
import twinkern as tk
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from twinkern.cases import fractions, integers
from twinkern.files import arrays

PACKED = np.int16([100, 200, -32767, 300])
PACKING = {"scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32767}


def read(name):
    return arrays.read(Path(name))


def reduced(command, name, op, *options):
    return command("reduce", name, "--op", op, "--json", *options).json["values"]


def store(name, values, attributes):
    if name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file.create_dataset("a", data=values).attrs.update(attributes)
    else:
        pytest.importorskip("zarr").create_array(name, data=values, attributes=attributes)


@pytest.mark.parametrize("name", ["in.h5", "in.zarr"])
@pytest.mark.parametrize("repeats", [1, 50_000])
def test_packed_values(command, name, repeats):
    store(name, np.tile(PACKED, repeats), PACKING | {"units": "K"})
    assert reduced(command, name, "mean", "--skipna", "--max-memory", "4M") == pytest.approx(282)
    assert reduced(command, name, "mean", "--as-stored") == -8041.75
    command("detrend", name, "-o", "out.h5", "--skipna", "--type", "constant")
    with h5py.File("out.h5") as file:
        assert_allclose(file["data"][:4], [-1, 0, np.nan, 1], atol=1e-9)
        assert dict(file["data"].attrs) == {"units": "K"}


@pytest.mark.parametrize(
    ("attributes", "total"),
    [
        ({"missing_value": [100, -32767]}, 500),
        ({"valid_range": [0, 250]}, 300),
        ({"_Unsigned": "true"}, 33369),
        ({"slope": 1}, -32167),
    ],
)
def test_other_ways_to_say_so(command, attributes, total):
    store("in.h5", PACKED, attributes)
    assert reduced(command, "in.h5", "sum", "--skipna") == total


@pytest.mark.parametrize("attribute", ["Slope", "RescaleIntercept", "conversion", "nodata"])
def test_packing_that_is_not_applied_is_refused(command, attribute):
    store("in.h5", PACKED, {attribute: 0.5})
    assert "--as-stored" in command("reduce", "in.h5", "--op", "sum", code=2).err


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding", [{"dtype": "i2", **PACKING}, {"_FillValue": -999.0}], ids=["packed", "filled"]
)
def test_a_store_from_xarray(command, version, encoding):
    _, xarray = map(pytest.importorskip, ["zarr", "xarray"])
    values = np.array([[281, 280], [np.nan, 280], [283, 280]])
    times = np.datetime64("2020-01-01") + np.arange(3)
    dataset = xarray.Dataset({"t2m": (("date", "lat"), values)}, {"date": times, "lat": [50.0, 50.5]})
    dataset.to_zarr("in.zarr", zarr_format=version, consolidated=False, encoding={"t2m": encoding})
    assert reduced(command, "in.zarr", "mean", "--skipna") == pytest.approx([282, 280])
    assert reduced(
        command, "in.zarr/t2m", "max", "--skipna", "--format", "zarr", "--axis", "lat"
    ) == pytest.approx([281, 280, 283])
    for line in (["reduce", "--op", "max"], ["detrend"]):
        command(*line, "in.zarr", "-o", "out.zarr", "--skipna")
    xarray.testing.assert_equal(xarray.open_zarr("out.zarr").coords.to_dataset(), dataset.coords.to_dataset())
    dataset.sortby("lat", ascending=False).to_zarr("flipped.zarr", consolidated=False)
    assert (
        "different grids"
        in command("entropy", "in.zarr", "flipped.zarr", "-o", "h.npy", "--window", 3, code=2).err
    )
    assert (read("out.zarr").axes[1].origin, read("out.zarr").axes[1].spacing) == (50, 0.5)


def test_dimension_scales_name_the_axes(command):
    with h5py.File("in.nc", "w") as file:
        file["v"], file["time"] = fractions((5, 3)), np.arange(5.0)
        file["time"].make_scale("time")
        file["v"].dims[0].attach_scale(file["time"])
    assert_array_equal(reduced(command, "in.nc", "max", "--format", "h5"), fractions((5, 3)).max(0))
    assert len(reduced(command, "in.nc:/v", "max", "--format", "hdf5", "--axis", 1)) == 5


@pytest.mark.parametrize("name", ["in.h5", "in.zarr", "in.nc"])
def test_packed_coordinates_are_unpacked(command, name):
    steps = np.arange(5) / 2
    source = xr.Dataset({"v": (("y", "x"), fractions((5, 5)))}, {"y": steps, "x": steps})
    encoding = {axis: {"dtype": "int16", "scale_factor": 0.1, "_FillValue": -1} for axis in "xy"}
    if name == "in.zarr":
        source.to_zarr(name, encoding=encoding, consolidated=False)
    else:
        source.to_netcdf(name, engine="h5netcdf", encoding=encoding)
    command("poisson", f"{name}:v", "-o", "out.npy")
    assert_allclose(np.load("out.npy"), tk.poisson(source.v.values, spacing=0.5).potential, atol=1e-12)


SHAPE = np.zeros((6, 8), bool)
SHAPE[1, 2:5] = True


def masked_map(command, mask):
    np.save("in.npy", image := integers((6, 8), 99))
    command("entropy", "in.npy", "-o", "out.npy", "--window", 3, "--mask", mask)
    return np.load("out.npy"), tk.local_entropy(image, 3, mask=SHAPE)


@pytest.mark.parametrize("name", ["in.png", "in.tif"])
def test_a_picture_of_one_bit(command, name):
    Image.fromarray(SHAPE).save(name)
    assert sum(reduced(command, name, "sum")) == 3


@pytest.mark.parametrize("name", ["in.png", "in.tif"])
def test_a_palette_gives_indices(command, name):
    picture = Image.fromarray(SHAPE.astype("u1") * 2)
    picture.putpalette([255, 255, 255, 9, 9, 9, 200, 0, 0])
    picture.save(name)
    assert_array_equal(read(name).values, SHAPE * 2)
    assert_array_equal(*masked_map(command, name))


@pytest.mark.parametrize(
    ("name", "mode"), [("in.png", "RGBA"), ("in.png", "LA"), ("in.png", "P"), ("in.tif", "RGBA")]
)
def test_a_black_shape_on_a_transparent_ground(command, name, mode):
    Image.fromarray(np.dstack([~SHAPE] * 3 + [SHAPE]).astype("u1") * 255).convert(mode).save(name)
    assert_array_equal(*masked_map(command, name))


@pytest.mark.parametrize("name", ["in.jpg", "in.png", "in.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_read_as_displayed(tmp_path, name, orientation):
    picture = Image.fromarray(integers((6, 8), 256).astype("u1"))
    (exif := Image.Exif())[274] = orientation
    picture.save(tmp_path / name, exif=exif)
    with (tmp_path / name).open("rb") as file:
        assert_array_equal(read(tmp_path / name).values, ImageOps.exif_transpose(Image.open(file)))


def test_what_a_tiff_says_of_its_values(command):
    tifffile.imwrite("white.tif", np.uint8([[0, 55]]), photometric="miniswhite")
    tifffile.imwrite("mask.tif", SHAPE)
    tifffile.imwrite(
        "ij.tif", np.uint16([[32760, 32770]]), imagej=True, metadata={"cf": 0, "c0": -32768, "c1": 1}
    )
    tags = [(42113, "s", 0, "-9999"), (33550, "d", 3, (30.0, 30.0, 0.0))]
    tifffile.imwrite("geo.tif", np.int16([[5, -9999, 7]]), extratags=tags)
    assert [
        sum(reduced(command, f"{name}.tif", "sum", "--skipna")) for name in ("white", "mask", "ij", "geo")
    ] == [455, 3, -6, 12]
    command("detrend", "geo.tif", "-o", "out.tif", "--skipna")
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages.first.tags[33550].value == (30, 30, 0)


def test_an_ome_series_goes_along_time_and_frame_by_frame(command):
    frames = integers((9, 10, 11), 900).astype("u2")
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "TimeIncrement": 2.0}
    tifffile.imwrite("in.ome.tif", frames, metadata={"axes": "TYX", **sizes})
    np.save("mask.npy", mask := frames[0] > 99)
    for line, expected in (
        (["detrend"], tk.detrend(frames, 0)),
        (
            ["entropy", "--window", 9, "--mask", "mask.npy"],
            tk.local_entropy(frames, (1, 9, 9), mask=np.broadcast_to(mask, frames.shape)),
        ),
    ):
        command(*line, "in.ome.tif", "-o", "out.tif")
        with tifffile.TiffFile("out.tif") as file:
            assert_array_equal(file.asarray(), expected)
            pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
            assert (file.series[0].axes, {name: pixels[name] for name in sizes}) == ("TYX", sizes)
    command("reduce", "in.ome.tif", "--op", "max", "-o", "out.tif")
    assert [(axis.name, axis.spacing) for axis in read("out.tif").axes] == [("y", 0.5), ("x", 0.25)]
    assert "is time, not space" in command("poisson", "in.ome.tif", "-o", "u.npy", code=2).err


def ome_zarr(name, values, version):
    group = pytest.importorskip("zarr").create_group(name, zarr_format=version)
    for level in range(2):
        group.create_array(str(level), data=values[:, :: level + 1, :: level + 1])
    axes = [
        {"name": "c", "type": "channel"},
        *({"name": each, "type": "space", "unit": "micrometer"} for each in "yx"),
    ]
    levels = [
        {"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": [1, size, size]}]}
        for level, size in enumerate([0.2, 0.4])
    ]
    described = {"multiscales": [{"axes": axes, "datasets": levels}]}
    group.attrs.update(described if version == 2 else {"ome": described})
    return axes, levels[:1]


CHANNELS = np.arange(7, dtype="u2")[:, None, None] + np.zeros((9, 10), "u2")


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"axes": "CYX"}},
        {"imagej": True, "metadata": {"axes": "CYX"}},
        {"photometric": "minisblack", "planarconfig": "separate"},
        {"photometric": "minisblack", "planarconfig": "contig"},
        {"photometric": "rgb", "planarconfig": "contig", "extrasamples": [0] * 4},
    ],
    ids=str,
)
def test_channels_are_not_mixed(command, options):
    tifffile.imwrite("in.tif", CHANNELS.T if options.get("planarconfig") == "contig" else CHANNELS, **options)
    assert command("entropy", "in.tif", "-o", "out.tif", "--window", 3, "--json").json["max"] == 0
    with tifffile.TiffFile("in.tif") as given, tifffile.TiffFile("out.tif") as result:
        assert (result.series[0].axes, result.series[0].shape) == (
            given.series[0].axes,
            given.series[0].shape,
        )


@pytest.mark.parametrize("version", [2, 3])
def test_an_ome_zarr_image_stays_one(command, version):
    axes, levels = ome_zarr("in.zarr", CHANNELS, version)
    for _ in range(2):
        assert command("entropy", "in.zarr", "-o", "out.zarr", "--window", 3, "--json").json["max"] == 0
    group = pytest.importorskip("zarr").open_group("out.zarr")
    image = group.attrs.get("ome", group.attrs)["multiscales"][0]
    assert (image["axes"], image["datasets"], group["0"].shape) == (axes, levels, CHANNELS.shape)
    assert read("in.zarr:/1").axes[2].spacing == 0.4


def test_an_imagej_hyperstack_stays_one(command):
    stack = integers((4, 3, 2, 8, 9), 900).astype("u2")
    said = {"spacing": 1.5, "unit": "um", "finterval": 0.5}
    tifffile.imwrite("in.tif", stack, imagej=True, resolution=(5, 5), metadata={"axes": "TZCYX", **said})
    command("entropy", "in.tif", "-o", "out.tif", "--window", 3)
    with tifffile.TiffFile("out.tif") as file:
        assert_array_equal(file.asarray(), tk.local_entropy(stack, (1, 3, 1, 3, 3)))
        assert (file.series[0].axes, file.pages.first.resolution) == ("TZCYX", (5, 5))
        assert {name: file.imagej_metadata[name] for name in said} == said
    command("detrend", "in.tif", "-o", "out.nii")
    assert_allclose(nibabel.load("out.nii").header.get_zooms(), [0.2, 0.2, 1.5, 0.5, 1])
    assert_array_equal(nibabel.load("out.nii").dataobj, tk.detrend(stack, 0).transpose(4, 3, 1, 0, 2))


def test_poisson_takes_the_voxels_for_its_spacing(command):
    nibabel.Nifti1Image(f := fractions((6, 7, 8), "f8"), np.diag([-2, 2, 3, 1])).to_filename("rho.nii")
    command("poisson", "rho.nii", "-o", "u.nii")
    assert_array_equal(nibabel.load("u.nii").dataobj, tk.poisson(f, (2, 2, 3)).potential)
    nibabel.Nifti1Image(f, np.eye(4) + np.eye(4, k=1) * [0, 1, 0, 0]).to_filename("sheared.nii")
    assert "give --spacing" in command("poisson", "sheared.nii", "-o", "u.nii", code=2).err


def test_a_problem_files_grid_is_in_its_output(command):
    Path("in.toml").write_text(
        "[box]\nsize = [2, 3]\npoints = [5, 4]\norigin = [-1, 0]\n[faces]\nx_low = 1", "utf-16"
    )
    command("poisson", "in.toml", "-o", "u.nii")
    assert nibabel.load("u.nii").affine[:2].tolist() == [[0.5, 0, 0, -1], [0, 1, 0, 0]]


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize("between", [None, "half.npy", "half.csv", "half.h5"])
def test_a_recording_keeps_its_loudness(command, width, between):
    peak, silence = 2 ** (8 * width - 3), 128 * (width == 1)
    with wave.open("in.wav", "wb") as file:
        file.setparams((1, width, 8000, 0, "NONE", ""))
        file.writeframes(
            b"".join((each + silence).to_bytes(width, "little", signed=width > 1) for each in (peak, -peak))
        )
    if between:
        command("detrend", "in.wav", "-o", between, "--type", "constant")
    command("detrend", between or "in.wav", "-o", "out.wav", "--type", "constant")
    assert scipy.io.wavfile.read("out.wav")[1].tolist() == [0.25, -0.25]


def test_sparse_matrices_of_matlab_and_scipy(command):
    matrix = scipy.sparse.csc_array([[0, 2.5], [3, 0], [0, 0]])
    scipy.sparse.save_npz("in.npz", matrix)
    with h5py.File("in.mat", "w", userblock_size=512) as file:
        file["b"] = np.ones((2, 2))
        file.create_group("A").attrs.update(MATLAB_sparse=np.uint64(3), MATLAB_class=np.bytes_("double"))
        file["A"].update(data=matrix.data, ir=matrix.indices.astype("u8"), jc=matrix.indptr.astype("u8"))
    with Path("in.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert "it holds A, b" in command("reduce", "in.mat", "--op", "sum", code=2).err
    for name in ("in.mat:A", "in.npz"):
        assert_array_equal(read(name).values, matrix.toarray())


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("real symmetric\n2 2 4\n1 1 2\n2 1 1\n1 2 1\n2 2 3", "both sides of the diagonal"),
        ("integer general\n1 1 1\n1 1 2.5", "holds '.'"),
        ("real general\n1 1 1\n1 1 2 3", "more than the 1 real"),
        ("pattern general\n1 1 1\n1 1 2", "more than the 1 pattern"),
    ],
)
def test_a_matrix_that_belies_its_header_is_refused(tmp_path, body, words):
    (tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix coordinate {body}\n")
    with pytest.raises(ValueError, match=words):
        read(tmp_path / "a.mtx")


def test_a_missing_value_that_is_no_number_is_named(command):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=[1.0, 2.0]).attrs["missing_value"] = "none"
    assert "missing_value = 'none'" in command("reduce", "in.h5", "--op", "sum", code=2).err
