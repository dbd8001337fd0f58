import json
import os
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import pytest
import twinkern as tk
from twinkern.cli import main
from twinkern.sameness import all_backends

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture, hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(params=all_backends(), ids=str)
def on(request):
    """The keyword arguments that run a call on each back end in turn."""
    with request.param.applied():
        yield request.param.arguments


@pytest.fixture(params=["cpu", "gpu"] if tk.hardware().gpu else ["cpu"])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("TWINKERN_DATA", Path(__file__).parents[3] / "shared/data"))
    if not folder.is_dir():
        pytest.skip("the real sample files are not part of the project; set TWINKERN_DATA to their folder")
    return folder.resolve()


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the twinkern command in an empty folder. It must exit with `code`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert (stopped.value.code or 0) == code, err
        return SimpleNamespace(
            out=out, err=err, json=json.loads(out) if "--json" in arguments and not code else None
        )

    return run
