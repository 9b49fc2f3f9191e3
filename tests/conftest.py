import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from playwright.sync_api import expect, sync_playwright

import driftgate
from benchmarks.chaos import BROKER_SETTINGS
from benchmarks.release import FIRST_RELEASE, ROOT, SECOND_RELEASE, unpack_release
from detector.errors import BrokerError
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.tuning import TUNING
from driftgate.brokers.apache import ApacheKafka
from driftgate.brokers.embedded import embedded_broker
from driftgate.cli import main
from producers.generated import write_week
from tests.support.processes import Done, Site
from tests.support.security import secure_listener

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, phases=[Phase.explicit, Phase.generate]
)
settings.load_profile("seeded")
expect.set_options(timeout=30_000)
QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def unavailable(reason):
    """CI sets DRIFTGATE_TEST_STRICT, so that a missing part cannot pass as a skip."""
    (pytest.fail if os.environ.get("DRIFTGATE_TEST_STRICT") else pytest.skip)(reason)


@pytest.fixture(scope="session", autouse=True)
def state_home(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def page():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        unavailable("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET_BROWSER)
        page = browser.new_context(viewport={"width": 1300, "height": 900}, ignore_https_errors=True).new_page()
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        yield page
        assert not faults


@pytest.fixture(scope="session")
def week(tmp_path_factory):
    write_week(folder := tmp_path_factory.mktemp("week"), flows_per_day=3000)
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory, week):
    """A model folder that no test changes, with two versions."""
    folder = tmp_path_factory.mktemp("models")
    for seed in (1, 2):
        driftgate.train(week, folder, days="mon-wed", epochs=3, seed=seed)
    ModelFolder(folder).promote(1)
    return folder


@pytest.fixture
def models(tmp_path, trained):
    """A model folder of the test's own, with the first version alone."""
    shutil.copytree(trained / "v000001", tmp_path / "models/v000001")
    return tmp_path / "models"


@pytest.fixture(scope="session")
def scorer(trained):
    return Scorer(ModelFolder(trained).load(), "cpu")


@pytest.fixture(scope="session")
def h_net(tmp_path_factory, week):
    """For what only a network that judges whole windows does."""
    driftgate.train(week, folder := tmp_path_factory.mktemp("h-net"), model="h-net", days="mon-wed", epochs=3, seed=1)
    return Scorer(ModelFolder(folder).load(), "cpu")


@pytest.fixture(scope="session")
def stored_models():
    """A checkpoint that the first release trained, on generated traffic."""
    return ROOT / "tests/stored/format-1/models"


def unpacked(commit, tmp_path_factory):
    try:
        return unpack_release(tmp_path_factory.mktemp(f"release-{commit}-"), commit)
    except (OSError, subprocess.CalledProcessError):
        unavailable(f"the release {commit} is not in this checkout's history")


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The first."""
    return unpacked(FIRST_RELEASE, tmp_path_factory)


@pytest.fixture(scope="session")
def second_release(tmp_path_factory):
    return unpacked(SECOND_RELEASE, tmp_path_factory)


@pytest.fixture
def tune(monkeypatch):
    """Sets tuned numbers for one test, so that a short stream can reach a limit."""

    def change(**values):
        for name, value in values.items():
            assert hasattr(TUNING, name)
            monkeypatch.setitem(vars(TUNING), name, value)

    return change


@pytest.fixture(scope="session")
def samples():
    """Samples of the public data sets."""
    if not (folder := os.environ.get("DRIFTGATE_TEST_DATA")) or not Path(folder).is_dir():
        pytest.skip("DRIFTGATE_TEST_DATA names no folder of real flows")
    return Path(folder).resolve()


@pytest.fixture
def cli(monkeypatch, capfd):
    """Runs a command in this process, which spares loading PyTorch again."""

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["driftgate", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Done(ended.value.code or 0, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    return secure_listener(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="session")
def apache_kafka(tmp_path_factory, secured):
    try:
        kafka = ApacheKafka(tmp_path_factory.mktemp("kafka"), settings=BROKER_SETTINGS | secured.broker_settings)
    except BrokerError as error:
        unavailable(str(error))
    kafka.start()
    yield kafka
    kafka.stop()


@pytest.fixture
def apache(apache_kafka, tmp_path):
    with Site(apache_kafka.address, f"t{uuid.uuid4().hex[:8]}", tmp_path) as site:
        yield site


@pytest.fixture
def embedded(tmp_path):
    with embedded_broker() as address, Site(address, "driftgate", tmp_path) as site:
        yield site


@pytest.fixture(params=["embedded", "apache"])
def site(request):
    return request.getfixturevalue(request.param)
