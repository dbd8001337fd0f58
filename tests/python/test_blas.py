"""libtwinkern_blas, preloaded into the reference BLAS's own test programs and called directly."""

import ctypes
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_array_equal

LIBRARY = Path(tk._core.__file__).with_name("libtwinkern_blas.so")
PROGRAMS = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "", "blas")
TYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}


def run_preloaded(program, script, symbol, folder):
    """They exit 0 on failure and pass on the system's BLAS too, so read the report and the bindings."""
    if not (PROGRAMS / program).exists():
        pytest.skip("Debian's libblas-test is not installed")
    only_gemv = re.sub(r"(?mi)^(?!\w*gemv)([sdcz]\w+\s+)T", r"\1F", (PROGRAMS / script).read_text())
    environment = {
        **os.environ,
        "LD_PRELOAD": str(LIBRARY),
        "LD_LIBRARY_PATH": str(PROGRAMS),
        "LD_DEBUG": "bindings",
    }
    done = subprocess.run(
        PROGRAMS / program,
        input=only_gemv,
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert re.search(rf"binding file \S*{program} .* to \S*libtwinkern_blas.so .*`{symbol}'", done.stderr)
    report = done.stdout + "".join(path.read_text() for path in folder.iterdir())
    assert not re.search(r"\*\*\*|FAIL|SUSPECT", report.replace("STOP ON FAILURE", "")), report
    return report


@pytest.mark.parametrize("letter", TYPES)
def test_the_fortran_reference_tests_pass(letter, tmp_path):
    report = run_preloaded(f"xblat2{letter}", f"{letter}blat2.in", f"{letter}gemv_", tmp_path)
    for part in ("TESTS OF ERROR-EXITS", "COMPUTATIONAL TESTS"):
        assert re.search(rf"{letter.upper()}GEMV +PASSED THE {part}", report), report


@pytest.mark.parametrize("letter", TYPES)
def test_the_c_reference_tests_pass(letter, tmp_path):
    report = run_preloaded(f"x{letter}cblat2", f"{letter}in2", f"cblas_{letter}gemv", tmp_path)
    assert re.search(rf"cblas_{letter}gemv +PASSED THE TESTS OF ERROR-EXITS", report), report
    # Once for each layout.
    assert len(re.findall(rf"cblas_{letter}gemv +PASSED THE .*COMPUTATIONAL TESTS", report)) == 2, report


def gemv(letter, form, operation, alpha, a, x, beta, y):
    """`a` is in Fortran order."""
    library = ctypes.CDLL(LIBRARY)
    m, n = a.shape
    factors = [np.array(factor, TYPES[letter]) for factor in (alpha, beta)]
    a_, x_, y_, alpha_, beta_ = (ctypes.c_void_p(each.ctypes.data) for each in (a, x, y, *factors))
    if form == "fortran":
        m_, n_, one = (ctypes.byref(ctypes.c_int(each)) for each in (m, n, 1))
        return getattr(library, f"{letter}gemv_")(
            operation.encode(), m_, n_, alpha_, a_, m_, x_, one, beta_, y_, one
        )
    if letter in "sd":
        alpha_, beta_ = map(ctypes.c_float if letter == "s" else ctypes.c_double, (alpha, beta))
    return getattr(library, f"cblas_{letter}gemv")(
        102, 111 + "NTC".index(operation), m, n, alpha_, a_, m, x_, 1, beta_, y_, 1
    )


@pytest.mark.parametrize("form", ["fortran", "c"])
@pytest.mark.parametrize("letter", TYPES)
def test_what_the_reference_tests_miss(letter, form):
    dtype = TYPES[letter]
    nans, y = np.full((2, 2), np.nan, dtype), np.full(2, np.nan, dtype)
    gemv(letter, form, "N", 1, np.eye(2, dtype=dtype), np.array([1, 2], dtype), 0, y)
    assert_array_equal(y, [1, 2])
    gemv(letter, form, "N", 0, nans, nans[0], 1, y)
    assert_array_equal(y, [1, 2])
    gemv(letter, form, "T", 0, nans, nans[0], 3, y)
    assert_array_equal(y, [3, 6])
    gemv(letter, form, "N", 1, np.zeros((2, 0), dtype), nans[0], 0, y)
    assert_array_equal(y, [3, 6])

    real, imaginary = np.random.default_rng(0).standard_normal((2, 1500, 1500))
    a = np.asfortranarray(real + 1j * imaginary if letter in "cz" else real, dtype)
    for operation, matrix in (("N", a), ("T", a.T), ("C", a.conj().T)):
        y = a[2].copy()
        gemv(letter, form, operation, 0.5, a, a[1].copy(), 2, y)
        assert_array_equal(y, tk.gemv(matrix, a[1], a[2], alpha=0.5, beta=2))
