"""The command on planetary systems: elements, Horizons, ensembles, events, samples and stability maps."""

from pathlib import Path

import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal
from planets import WH, run, solar_systems, state
from twinkern.files import particles

EXAMPLE = Path(__file__).parents[2] / "examples/two_planets.txt"
BODIES = tk.from_elements(
    [1, 1e-3, 1e-3], [1, 1.8], [0.05, 0.1], *np.radians([[0, 1], [0, 0], [0, 60], [0, 180]])
)


def read(text, **options):
    Path("in.txt").write_text(text, encoding="utf-8")
    return particles.read(Path("in.txt"), **options)


def table_of(bodies):
    return np.concatenate([bodies[2][..., None], bodies[0], bodies[1]], axis=-1)


@pytest.mark.parametrize(
    ("how", "cause"),
    [(["--dt", 0.001], "--dt is too long"), ([], None), (["--dt", 0.001, "--damping", 0.9], None)],
)
def test_a_worthless_run_says_so(command, how, cause):
    Path("in.txt").write_text("3 1 3 0 0 0 0\n4 -2 -1 0 0 0 0\n5 1 -1 0 0 0 0\n")
    result = command("nbody", "in.txt", "-o", "out.txt", "--until", 70, "--json", *how)
    if cause:
        assert "not to be trusted" in result.json["warning"]
        assert cause in result.err
    else:
        assert ("warning" in result.json, result.err) == (False, "")


def test_a_nearly_parabolic_orbit_is_no_cause_for_alarm(command):
    np.savetxt("in.txt", table_of(tk.from_elements([1, 1], 1e9, 1 - 1e-9)))
    summary = command("nbody", "in.txt", "-o", "out.txt", "--until", 5, "--dt", 0.001, "--json").json
    assert (summary["energy_error"] > 1, "warning" in summary) == (True, False)


@pytest.mark.parametrize(
    "text",
    [
        EXAMPLE.read_text(),
        "# m a e inc_deg omega_deg M_deg\n1 0 0 0 0 0\n.001 1 .05 0 0 0\n.001 1.8 .1 1 60 180\n",
        "# Columns: m, a, e, i [deg], w [deg], M [deg]\n"
        "1 0 0 0 0 0\n.001 1 .05 0 0 0\n.001 1.8 .1 1 60 180\n",
        "name,M (°),m,a,e,i (deg),peri (deg)\nstar,,1,,,,\nb,0,.001,1,.05,0,0\nc,180,.001,1.8,.1,1,60\n",
    ],
)
def test_tables_of_elements(command, text):
    assert_allclose(read(text).positions, BODIES.positions, rtol=0, atol=1e-15)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("m a e M\n1 0 0 0\n0 1 0 3\n", "degrees or radians; give --angles"),
        ("m a e f\n1 0 0 0\n0 1 0 3\n", "column named f"),
        ("a e M_deg\n0 0 0\n1 0 3\n", "no column named m"),
        ("mass,A,M,M DEG\n1,0,0,0\n0,1,0,3\n", "several columns named M"),
        ("m a e\n1 1 0\n0 2 0\n", "first row must be the central body"),
        ("m a e\n1 0 0\n0 2 1.5\n", "a of body 1 is 2 and e is 1.5"),
        ("m,a [AU],e\n1,0,0\n0,2,0\n", "give --G"),
        ("system m a\n0 1 0\n0 0 2\n1 1 0\n", "as many rows as the others"),
    ],
)
def test_doubtful_elements_are_refused(command, text, words):
    with pytest.raises(ValueError, match=words):
        read(text)


@pytest.mark.parametrize("comment", ["a unit mass", "m = 1, a = 2, e = 0, i = 0, w = 0, M = 0, node = 0"])
def test_a_comment_on_an_orbit_is_no_heading(command, comment):
    assert read(f"# {comment}\n1 0 0 0 0 0 0\n0 2 0 0 0 0.7 0\n").velocities[1].tolist() == [0, 0.7, 0]


@pytest.mark.parametrize("name", ["out.txt", "out.csv"])
def test_elements_are_written_and_read_back(command, name):
    Path("in.txt").write_text("m a e M\n1 0 0 0\n0.01 2 0.3 3\n")
    command("nbody", "in.txt", "-o", name, "--until", 1, "--elements", "--angles", "radians", "--G", 4)
    expected = run(tk.from_elements([1, 0.01], 2, 0.3, M=3, G=4), 1, G=4)
    found = particles.read(Path(name))
    assert (found.time, found.options["G"]) == (1, 4)
    assert_allclose(found.velocities, expected.velocities, rtol=0, atol=1e-14)


def horizons(name, state, data="", centre="Sun (10)", units="AU-D", date=2451545.0, csv=False):
    x, y, z, vx, vy, vz = (f"{value: .15E}" for value in state)
    record = (
        f"{date:.9f}, A.D. 2000-Jan-01 12:00:00.0000, {x}, {y}, {z}, {vx}, {vy}, {vz},\n"
        if csv
        else f"{date:.9f} = A.D. 2000-Jan-01 12:00:00.0000 TDB \n X ={x} Y ={y} Z ={z}\n"
        f" VX={vx} VY={vy} VZ={vz}\n LT= 5.679E-03 RG= 9.833E-01 RR=-7.306E-06\n"
    )
    return (
        f"{'*' * 79}\n{data}\n{'*' * 79}\nTarget body name: {name}    {{source: DE441}}\n"
        f"Center body name: {centre}    {{source: DE441}}\nCenter-site name: BODY CENTER\n"
        f"Output units    : {units}\nOutput type     : GEOMETRIC cartesian states\n"
        "Output format   : 3 (position, velocity, LT, range, range-rate)\n"
        "Reference frame : Ecliptic of J2000.0\n"
        f"$$SOE\n{record}{record.replace('E-0', 'E-1')}$$EOE\n{'*' * 79}\n"
    )


EARTH_DATA = " GM 1-sigma, km^3/s^2 =  0.0014\n GM, km^3/s^2   = 398600.435436   Inner core rad  = 1215 km"
EARTH = horizons("Earth (399)", [1, 0, 0, 0, 0.0172021248, 0], EARTH_DATA)


def test_a_span_of_days_is_not_taken_for_a_julian_date(command):
    Path("earth.txt").write_text(EARTH)
    for line in (["nbody", "--until", 365], ["sample", "--times", "0:365:3"]):
        assert "give --start 0" in command(*line, "earth.txt", "-o", "out.npy", code=2).err
        command(*line, "earth.txt", "-o", "out.npy", "--start", 0)


def test_horizons_vectors(command):
    rock = horizons(
        "433 Eros (A898 PA)", [0, 2 * 149597870.7, 0, -20, 0, 1], " GM= n.a.", units="KM-S", csv=True
    )
    bodies = read(EARTH + rock)
    assert_allclose(bodies.masses, [1, 1 / 332946.05, 0], rtol=1e-7)
    assert (bodies.time, bodies.options["G"]) == (2451545, pytest.approx(0.01720209895**2, rel=1e-9))
    assert_allclose([*bodies.positions[2], *bodies.velocities[2] * 1731.4568368], [0, 2, 0, -20, 0, 1])
    summary = command("nbody", "in.txt", "-o", "out.txt", "--start", 0, "--until", 365.25635, "--json").json
    assert "Sun added as body 0, no mass for 433 Eros" in summary["input"]
    sun, earth, _ = particles.read(Path("out.txt")).positions
    assert_allclose(earth - sun, [1, 0, 0], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (EARTH + horizons("Comet", range(6), date=2451546), "Julian date of Comet is 2451546"),
        (EARTH + horizons("Comet", range(6), centre="Earth (399)"), "centre of Comet"),
        (horizons("Moon (301)", range(6), centre="Earth (399)"), "which has no table"),
        (horizons("Jupiter Barycenter (5)", range(6)), "no mass for Jupiter Barycenter"),
        (EARTH.replace("GEOMETRIC", "ASTROMETRIC"), "without corrections"),
        (EARTH.replace(": 3 (", ": 1 ("), "vector table of type 2"),
        (EARTH + EARTH[:-200], r"lacks its \$\$SOE or its \$\$EOE"),
    ],
    ids=range(7),
)
def test_doubtful_horizons_output_is_refused(command, text, words):
    with pytest.raises(ValueError, match=words):
        read(text)


@pytest.mark.parametrize("name", ["out.txt", "out.csv", "out.npy", "out.h5"])
def test_an_ensemble_is_read_and_written(command, name):
    np.save("in.npy", table_of(bodies := solar_systems(3)))
    line = ["--until", 1.01, "--dt", 0.07, "--integrator", "wisdom-holman", "--megno", "--verify", "--json"]
    summary, expected = command("nbody", "in.npy", "-o", name, *line).json, run(bodies, 1.01, 0.07, **WH)
    assert (summary["status"], summary["megno"]) == (["running"] * 3, expected.megno().tolist())
    assert_array_equal(particles.read(Path(name)).velocities, expected.velocities)


@pytest.mark.parametrize("how", [["--integrator", "wisdom-holman", "--dt", 0.07], ["--dt", 0.01], []])
def test_an_ensemble_resumes_to_the_same_bits(command, how):
    np.save("in.npy", table_of(solar_systems(3, tracers=[40])))
    line = [
        "nbody",
        "in.npy",
        "--escape",
        35,
        "--external",
        "NFW(0.01, 50)",
        "--relativity",
        1e3,
        "--json",
        *how,
    ]
    unbroken = command(*line, "-o", "unbroken.npy", "--until", 3).json
    command(*line, "-o", "out.npy", "--until", 1.005, "--every", 10)
    resumed = command(*line, "-o", "out.npy", "--until", 3, "--every", 10, "--resume").json
    assert (resumed["resumed_at"] > 0, len(resumed["events"])) == (True, 3)
    assert resumed["events"] == unbroken["events"]
    assert_array_equal(np.load("out.npy"), np.load("unbroken.npy"))


@pytest.mark.parametrize("name", ["out.txt", "out.h5"])
def test_a_merger_is_reported_and_its_output_goes_on(command, name):
    Path("in.txt").write_text(
        "m x y z vx vy vz radius\n1 0 0 0 0 0 0 0.1\n2 1 0 0 0 0.1 0 0.1\n1 9 0 0 0 0.6 0 0\n"
    )
    summary = command(
        "nbody", "in.txt", "-o", name, "--until", 2, "--collisions", "merge", "--plot", "a.png", "--json"
    ).json
    assert [(event["kind"], event["body"], event["other"]) for event in summary["events"]] == [
        ("merger", 0, 1)
    ]
    assert summary["energy_error"] < 1e-13 < abs(summary["energy_lost"])
    later = command("nbody", name, "-o", "later.txt", "--until", 3, "--dt", 0.01, "--integrator", "leapfrog")
    assert "2 bodies" in later.out
    stopped = command("nbody", "in.txt", "-o", "stop.txt", "--until", 2, "--collisions", "stop")
    assert "status: collision" in stopped.out
    assert "collision of bodies 0 and 1" in stopped.err
    assert (
        "add a column named radius"
        in command("nbody", EXAMPLE, "-o", "x.txt", "--until", 1, "--collisions", "stop", code=2).err
    )


def test_sample_writes_one_array(command):
    summary = command(
        "sample", EXAMPLE, "-o", "out.npy", "--times", "0:10:6", "--plot", "out.png", "--json"
    ).json
    assert summary["energy_error"] < 1e-14
    assert_allclose(np.load("out.npy")[3], state(run(BODIES, 6)), rtol=0, atol=1e-13)
    assert (
        "not to be trusted" in command("sample", EXAMPLE, "-o", "out.h5", "--times", "5,50", "--dt", 1.3).err
    )
    assert "FIRST:LAST:COUNT" in command("sample", EXAMPLE, "-o", "out.npy", "--times", "0:1", code=2).err


def test_a_stability_map(command):
    line = [
        "stability",
        EXAMPLE,
        "-o",
        "out.npy",
        "--a",
        "1.1,1.4,2.2",
        "--e",
        "0.05,0.06",
        "--until",
        10_000,
    ]
    summary = command(*line, "--body", 2, "--plot", "map.png", "--json").json
    assert (summary["systems"], summary["ended"], "warning" in summary) == (6, 2, False)
    ended, chaotic, regular = np.load("out.npy").T
    assert np.isnan(ended).all()
    assert chaotic.min() > 5
    assert_allclose(regular, 2, atol=0.05)
    assert "only bodies 0 to 2" in command(*line, "--body", 3, code=2).err


def test_ids_and_radii_survive_a_table_of_elements_and_npy(command):
    bodies = read("id m a radius\n7 1 0 0.01\n3 1e-3 1 0.001\n")
    assert list(bodies.labels.ids) == [7, 3]
    for source, target in (("in.txt", "a.npy"), ("a.npy", "b.h5")):
        command("nbody", source, "-o", target, "--until", 1, "--collisions", "merge")
    assert list(particles.read(Path("b.h5")).options["radii"]) == [0.01, 0.001]
