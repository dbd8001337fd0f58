from pathlib import Path

import imageio.v3
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.files import arrays
from twinkern.plots import outlines
from twinkern.plots.outlines import draw as draw_outlines

EXAMPLES = Path(__file__).parents[2] / "examples"
EPSILON0 = 8.8541878188e-12
BOX = "[box]\nsize = [2, 1]\npoints = [21, 11]\n"


@pytest.fixture
def solve(command):
    def run(text, *options, code=0, encoding="utf-8"):
        Path("problem.toml").write_bytes(text.encode(encoding))
        return command("poisson", "problem.toml", "-o", "u.npy", "--json", *options, code=code)

    return run


def shipped(name):
    return (EXAMPLES / f"{name}.toml").read_text(encoding="utf-8")


def test_the_coaxial_line(solve):
    summary = solve(shipped("coaxial_line"), "--plot", "u.png").json
    assert summary["capacitance"] == pytest.approx(
        2 * np.pi * 2.25 * EPSILON0 / np.log(1.5 / 0.45), rel=1e-4, abs=0
    )
    assert_allclose(list(summary["charges"].values()), np.array([1, -1]) * summary["capacitance"], rtol=1e-5)
    assert summary["impedance"] == pytest.approx(59.9585 / 1.5 * np.log(1.5 / 0.45), rel=1e-4)
    assert summary["peak_field"] == pytest.approx(1845.741, rel=1e-2)
    assert_allclose(
        summary["capacitance_matrix"], summary["capacitance"] * np.array([[1, -1], [-1, 1]]), 1e-5
    )
    assert summary["potentials"] == {"core": 1, "shield": 0}
    assert 0 < summary["error_estimate"] < 1e-3
    assert imageio.v3.imread("u.png").std() > 10


def test_the_plate_capacitor_has_fringes(solve):
    ideal = EPSILON0 * (1 + 5) * 0.01 / 0.004
    summary = solve(shipped("plate_capacitor")).json
    assert ideal < summary["capacitance"] < 1.3 * ideal
    assert summary["peak_field"] is None
    assert "infinite at a sharp edge" in summary["notes"][0]


def test_the_microstrip_has_hammerstad_and_jensens_impedance(solve):
    assert solve(shipped("microstrip")).json["impedance"] == pytest.approx(71.03, rel=2e-3)


def test_the_point_charge_follows_coulomb_nearby(solve):
    solve(shipped("point_charge"), "--plot", "u.png")
    near, far = np.load("u.npy")[40, [46, 52], 32]
    assert near - far == pytest.approx(1e-12 / (4 * np.pi * EPSILON0) * (1 / 0.0075 - 1 / 0.015), rel=0.03)


def test_faces_and_layers_in_plain_units(solve):
    summary = solve(
        """
        epsilon0 = 1
        box = { size = [2, 3, 1], points = [4, 5, 10], grid = "cell" }
        faces = { all = "insulating", x = "periodic", z_low = 0, z_high = { potential = 2 } }
        [[dielectric]]
        permittivity = 4
        box = { from = [0, 0, 0.6], to = [2, 3, 1] }
        """
    ).json
    assert summary["capacitance"] == pytest.approx(6 / (0.6 + 0.4 / 4))
    assert np.load("u.npy").shape == (10, 5, 4)


@pytest.mark.parametrize("at", ["[0.73, 0.52]", "[0, 0]", "[0.01, 1]"])
@pytest.mark.parametrize("grid", ["node", "cell"])
def test_a_charge_anywhere_is_whole(solve, at, grid):
    text = f"""{BOX}grid = "{grid}"
        [faces]
        x = "insulating"
        y = "periodic"
        [[charge]]
        at = {at}
        charge = 3
        [[electrode]]
        potential = 0
        disc = {{ center = [1.52, 0.53], radius = 1e-5 }}
        """
    assert solve(text).json["charges"] == {"electrode 1": pytest.approx(-3)}


def test_a_plate_between_the_points_stays_there(solve):
    summary = solve(
        f"epsilon0 = 1\n{BOX}[faces]\nx = 'insulating'\n{electrode(1, [0, 0.33], [2, 0.33])}"
    ).json
    assert summary["wall_charges"] == pytest.approx({"y_low": -2 / 0.33, "y_high": -2 / 0.67})


@pytest.mark.parametrize("name", ["u.npy", "u.h5", "u.nii", "u.tif"])
def test_a_graded_grid_is_saved_with_the_potential(command, name):
    command("poisson", EXAMPLES / "coaxial_line.toml", "-o", name)
    data = arrays.read(Path(name))
    first, second = (np.array(axis.labels) for axis in data.axes)
    radii = np.hypot(first[:, None], second).clip(0.45e-3, 1.5e-3)
    assert_allclose(data.values, np.log(radii / 1.5e-3) / np.log(0.3), atol=2e-3)


def test_a_sphere_in_free_space_by_its_axis(solve):
    text = """epsilon0 = 1
        box = { size = [2, 4], origin = [0, -2], coordinates = "axisymmetric", accuracy = 1e-4 }
        faces.all = "open"
        [[electrode]]
        floating = true
        charge = 2
        disc = { centre = [0, 0], radius = 1 }
        """
    summary = solve(text, "--verify", "--plot", "u.png").json
    assert summary["potentials"]["electrode 1"] == pytest.approx(2 / (4 * np.pi), rel=1e-4)
    assert "impedance" not in summary


def test_every_shape_of_a_volume_is_read_and_drawn(solve):
    z, y, x = np.mgrid[0:1:21j, 0:1:21j, 0:1:21j]
    np.save("ball.npy", np.sqrt((x - 0.75) ** 2 + (y - 0.25) ** 2 + (z - 0.5) ** 2) - 0.15)
    text = """box = { size = [1, 1, 1], points = [21, 21, 21] }
        [[electrode]]
        name = "pair"
        potential = 1
        distance = "ball.npy"
        [[electrode]]
        name = "pair"
        potential = 1
        cylinder = { from = [0.2, 0.2, 0.2], to = [0.3, 0.3, 0.8], radius = 0.1 }
        [[electrode]]
        potential = 0
        polygon = { vertices = [[0.2, 0.6], [0.8, 0.6], [0.5, 0.9]], z = [0.3, 0.7] }
        """
    assert list(solve(text, "--plot", "u.png").json["charges"]) == ["pair", "electrode 3"]
    u = np.load("u.npy")
    assert (u[10, 5, 15], u[10, 5, 5], u[10, 14, 10]) == (1, 1, 0)
    assert 0 < u[16, 14, 10] < 1


def test_a_plot_has_the_whole_range_and_the_true_outlines(solve, monkeypatch):
    figures = []
    monkeypatch.setattr(
        outlines, "draw", lambda axes, *rest: (draw_outlines(axes, *rest), figures.append(axes))
    )
    solve(
        BOX + "[[electrode]]\npotential = 7\ndisc = { centre = [1.03, 0.52], radius = 0.004 }",
        "--plot",
        "u.png",
    )
    shown, *_, drawn = figures[0].collections
    assert shown.get_clim() == (0, np.load("u.npy").max())
    assert_allclose(np.linalg.norm(drawn.get_segments()[0] - [1.03, 0.52], axis=1), 0.004)


def test_a_picture_as_a_mask_stands_as_it_was_drawn(solve, command):
    picture = np.zeros((11, 21), np.uint8)
    picture[2, 4:9] = 255
    imageio.v3.imwrite("mask.png", picture)
    solve(BOX + "[[electrode]]\npotential = 1\nmask = 'mask.png'")
    assert_array_equal(np.load("u.npy")[::-1] == 1, picture > 0)
    assert (
        "it is an input"
        in command("poisson", "problem.toml", "-o", "u.npy", "--plot", "mask.png", "--overwrite", code=2).err
    )


def test_a_file_from_windows(solve):
    text = BOX + "[faces]\nx_low = 1\n"
    assert (
        solve(text.replace("\n", "\r\n"), encoding="utf-8-sig").json["energy"] == solve(text).json["energy"]
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BOX + "permitivity = 2", "[box] has the unknown key 'permitivity'; did you mean 'permittivity'?"),
        (BOX + "[[electrodes]]", "unknown key 'electrodes'"),
        (BOX + "[electrode]", "with double brackets"),
        (BOX + "[faces]\nz = 0", "unknown key 'z'"),
        (BOX + "[faces]\nx_low = 'periodic'", "only one of x_low and x_high is periodic"),
        (BOX + "[faces]\nall = 'free'", "all in [faces] is 'free'"),
        (BOX + "accuracy = 1e-3", "both accuracy and points"),
        (BOX + "coordinates = 'polar'", "'cartesian' or 'axisymmetric'"),
        (BOX + "coordinates = 'axisymmetric'\norigin = [-1, 0]", "r at -1, below 0"),
        (
            BOX + "[[electrode]]\npotential = 1\npolygon = [[0, 0], [1, 1], [1, 0], [0, 1]]",
            "electrode 1 crosses itself",
        ),
        (BOX + "[[electrode]]\npotential = 1\npolygon = [[0, 0], [1]]", "[x, y] pairs"),
        (
            BOX + "[[electrode]]\npotential = 1\nfloating = true\npolygon = [[0, 0], [1, 1]]",
            "has a potential but floats",
        ),
        (BOX + "[[charge]]\nat = [3, 0]\ncharge = 1", "at in [[charge]] 1 is [3, 0]; it must be inside"),
        (BOX + "[[charge]]\nat = [1, 0]\ncharge = nan", "charge in [[charge]] 1 is nan"),
        (BOX + "[[electrode]]\npotential = 1", "[[electrode]] 1 needs exactly one of rectangle, disc, mask"),
        (BOX + "[[electrode]]\npotential = 1\ndisc = { centre = [9, 9], radius = 1 }", "outside the box"),
        (BOX + "[[electrode]]\npotential = 1\nmask = 'absent.npy'", "absent.npy"),
        (
            BOX + "[[dielectric]]\npermittivity = -1\ndisc = { centre = [1, 1], radius = 1 }",
            "permittivity in [[dielectric]] 1 is -1",
        ),
        (BOX.replace("[2, 1]", "[2, 0]"), "size in [box] is [2, 0]"),
        (BOX.replace("11]", "11.5]"), "whole numbers"),
        ("format = 2\n" + BOX, "its format is 2"),
        ("", "lacks 'box'"),
        ("[box", "cannot read problem.toml"),
    ],
)
def test_mistakes_are_named(solve, text, words):
    assert words in solve(text, code=2).err
    assert not Path("u.npy").exists()


def test_a_grid_beyond_memory_is_refused_at_once(solve):
    assert "needs 100,000.0 GB" in solve(BOX.replace("[21, 11]", "[1000000, 1000000]"), code=5).err


def electrode(potential, low, high):
    return f"[[electrode]]\npotential = {potential}\nrectangle = {{ from = {low}, to = {high} }}\n"


@pytest.mark.parametrize("height", [0.63, 0.9])
def test_a_charge_induces_its_opposite_however_near(solve, height):
    text = f"epsilon0 = 1\n{BOX}[faces]\nall = 'insulating'\n{electrode(0, [0.8, 0.4], [1.2, 0.6])}"
    charges = solve(f"{text}[[charge]]\nat = [1, {height}]\ncharge = 1\n").json["charges"]
    assert charges == {"electrode 1": pytest.approx(-1)}
    assert "inside an electrode" in solve(f"{text}[[charge]]\nat = [1, 0.5]\ncharge = 1\n", code=2).err


def test_plates_within_one_cell_stay_apart_unless_they_overlap(solve):
    text = f"epsilon0 = 1\n{BOX}[faces]\nall = 'insulating'\n{electrode(1, [0, 0.51], [2, 0.52])}"
    assert solve(text + electrode(-1, [0, 0.53], [2, 0.54])).json["capacitance"] == pytest.approx(200)
    overlapping = solve(text + electrode(-1, [0, 0.515], [2, 0.54]), code=2)
    assert "electrode 1 and electrode 2 overlap" in overlapping.err


def test_walls_under_electrodes_are_no_third_conductor(solve):
    plates = electrode(1, [0, 0], [2, 0]) + electrode(2, [0, 1], [2, 1])
    assert solve(f"epsilon0 = 1\n{BOX}[faces]\nx = 'insulating'\n{plates}").json[
        "capacitance"
    ] == pytest.approx(2)


@pytest.mark.parametrize(("name", "words"), [("mask.jpg", "is a JPEG"), ("mask.png", "nowhere zero")])
def test_masks_that_would_mislead_are_refused(solve, name, words):
    imageio.v3.imwrite(name, np.full((11, 21), 255, np.uint8))
    assert words in solve(f"{BOX}[[electrode]]\npotential = 1\nmask = '{name}'\n", code=2).err
