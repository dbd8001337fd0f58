import os
import signal
from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile
import twinkern as tk
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from twinkern.cases import fractions, integers
from twinkern.files import arrays
from twinkern.files.data import Data
from twinkern.files.outputs import Output

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


def chunkings(shape):
    return st.tuples(*(st.integers(max(extent // 5, 1), extent) for extent in shape))


def assert_same(lazy, expected):
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_array_equal(lazy.compute(scheduler="sync"), expected)


@settings(max_examples=25)
@given(
    chunkings((11, 14)),
    chunkings((11, 14)),
    st.sampled_from([3, (4, 1), (2, 40), np.eye(3)]),
    st.sampled_from(["crop", "symmetric", "wrap"]),
    st.sampled_from([None, 5, "distinct"]),
)
def test_entropy_has_the_same_bits_in_any_chunks(first, second, window, border, bins):
    a, b, mask = integers((11, 14), 3).astype("f4"), integers((11, 14), 2, 1), integers((11, 14), 9, 2)
    a[-1, -3:], mask[-1, -3:] = [0.25, 40, 7], 1
    lazy = da.from_array(a, first), da.from_array(b, second)
    options = {"border": border, "bins": bins}
    assert_same(tk.local_entropy(lazy[0], window, **options), tk.local_entropy(a, window, **options))
    options["mask"] = mask
    assert_same(
        tk.local_mutual_information(*lazy, window, **options),
        tk.local_mutual_information(a, b, window, **options),
    )


@settings(max_examples=15)
@given(chunkings((4, 1500, 3)), st.integers(-3, 2))
def test_rows_and_products_have_the_same_bits_in_any_chunks(chunks, axis):
    x = fractions((4, 1500, 3))
    lazy = da.from_array(x, chunks)
    for function in (tk.sum, tk.mean, tk.var, tk.max, tk.remove_dc, tk.detrend):
        assert_same(function(lazy, axis), function(x, axis))
    assert_same(tk.remove_dc(lazy, axis, return_mean=True)[1], tk.remove_dc(x, axis, return_mean=True)[1])
    assert_same(tk.direction_bins(lazy), tk.direction_bins(x))
    weights, y = fractions((1500,), "f8"), fractions((4, 3))
    assert_same(
        tk.gemv(lazy.swapaxes(1, 2), weights, y, beta=2), tk.gemv(x.swapaxes(1, 2), weights, y, beta=2)
    )


def test_mistakes_are_refused_before_any_work():
    def explode(block):
        raise AssertionError

    x = da.ones((6, 8), chunks=3).map_blocks(explode, meta=np.empty((0, 0)))
    assert tk.local_entropy(x, 3).shape == (6, 8)
    for call, words in (
        (lambda: tk.local_entropy(x, 0), "window"),
        (lambda: tk.local_joint_entropy(x, x.T, 3), "same shape"),
        (lambda: tk.detrend(x, bp=9), "break point"),
        (lambda: tk.sum(x, 2), "axis is 2"),
        (lambda: tk.gemv(x, np.ones(6)), "8 elements"),
    ):
        with pytest.raises(ValueError, match=words):
            call()


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as local:
        yield local


@pytest.mark.parametrize("output", ["out.npy", "out.h5", "out.zarr", "out.tif"])
def test_commands_on_a_cluster(command, cluster, output):
    np.save("in.npy", x := fractions((40, 50, 60)))
    np.save("x.npy", x[0, 0])
    for line, expected in (
        (["entropy", "--window", 3], tk.local_entropy(x, 3)),
        (["detrend", "--axis", 0], tk.detrend(x, 0)),
        (["reduce", "--op", "mean"], tk.mean(x)),
        (["gemv", "x.npy"], tk.gemv(x, x[0, 0])),
    ):
        command(
            line[0],
            "in.npy",
            *line[1:],
            "-o",
            output,
            "--scheduler",
            cluster.scheduler_address,
            "--max-memory",
            "4M",
        )
        assert_array_equal(arrays.read(Path(output)).values, expected)


def test_chosen_channels_and_a_nifti_plot_on_a_cluster(command, cluster):
    scipy.io.wavfile.write("in.wav", 100, x := fractions((50, 3)))
    on_it = ["-o", "out.npy", "--plot", "out.png", "--scheduler", cluster.scheduler_address]
    command("detrend", "in.wav", "--columns", "2-3", *on_it)
    assert_array_equal(np.load("out.npy"), np.column_stack([x[:, 0], tk.detrend(x[:, 1:], 0)]))
    Output(Path("in.nii")).save(Data(volume := fractions((6, 7, 8))))
    command("entropy", "in.nii", "--window", 3, *on_it)
    assert_array_equal(np.load("out.npy"), tk.local_entropy(volume, 3))


def test_a_row_in_segments_on_a_cluster(cluster):
    x = fractions((20_000,), "float64")
    with distributed.Client(cluster), dask.config.set({"array.chunk-size": 20_000}):
        assert tk.std(tk.detrend(da.from_array(x, 2048))).compute() == tk.std(tk.detrend(x))


def test_a_worker_that_is_killed_changes_no_bit(cluster, tmp_path):
    def die_once(block, block_id=None):
        if block_id == (2, 1) and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    x = fractions((120, 90))
    entropy = tk.local_entropy(da.from_array(x, 30), 7).map_blocks(die_once, meta=np.empty((0, 0), "f4"))
    with distributed.Client(cluster):
        assert_array_equal(tk.detrend(entropy).compute(), tk.detrend(tk.local_entropy(x, 7)))
    assert (tmp_path / "died").exists()
