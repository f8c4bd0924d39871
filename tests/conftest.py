import gc
import os
import pickle
import shutil

# Set before anything imports them; child processes inherit these too.
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", OMP_NUM_THREADS="1")
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # a thread that spins starves the other worker
# Expected values are a CPU's. The tests in test_gpu.py give their commands the GPUs back.
os.environ.setdefault("GRAPHMECH_TEST_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import pytest
from filelock import FileLock
from hydra._internal.config_repository import ConfigRepository
from hypothesis import settings
from matplotlib.figure import Figure

import graphmech
from tests.support import QUICK, ROOT, Reference

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all that torch has imported


@pytest.fixture(scope="session", autouse=True)
def _shipped_configs_are_parsed_once():
    """Hydra parses every file anew for each of the suite's thousand configs."""
    known, load = {}, ConfigRepository.load_config

    def load_once(repository, config_path):
        sources = [source.full_path() for source in repository.get_sources()]
        if config_path in ("empty", "evaluation", "empty.yaml", "evaluation.yaml") or any(
            one.startswith("file:") and str(ROOT) not in one for one in sources
        ):
            return load(repository, config_path)  # these change from test to test
        if (key := (config_path, *sources)) not in known:
            known[key] = pickle.dumps(load(repository, config_path))
        return pickle.loads(known[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ConfigRepository, "load_config", load_once)
        yield


@pytest.fixture
def unrendered(monkeypatch):
    """Figures are built but saved empty, for tests that do not look at them."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


@pytest.fixture(params=["per_layer", "cross_layer"])
def reference(request):
    return Reference.load(request.param)


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Opens a run that only the first worker to ask for it makes."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared

    def opened(name, make):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / name).exists():
                make(shared / name / "run")
        return graphmech.load_run(shared / name / "run")

    return opened


@pytest.fixture(scope="session")
def smoke_run(made_once):
    """`experiment=smoke` as shipped. Tests that change a run folder copy it first."""
    return made_once("smoke", lambda out: graphmech.run_job("experiment=smoke", f"out={out}"))


@pytest.fixture(scope="session")
def learned_run():
    """The shipped run. It is opened in place, so never write to it."""
    return graphmech.load_demo()


@pytest.fixture(scope="session")
def released_run():
    """Another that has learned, in format 1. It too is opened in place."""
    return graphmech.load_run(ROOT / "tests" / "data" / "format_1_trained", "cpu")


@pytest.fixture(scope="session")
def demo_folder(made_once):
    return made_once("demo", graphmech.write_demo).path


@pytest.fixture(scope="session")
def unbroken(made_once):
    """What an interrupted run of the same overrides must end up equal to."""
    return made_once("unbroken", lambda out: graphmech.run_job(*QUICK, f"out={out}"))


@pytest.fixture
def moved(smoke_run, tmp_path):
    """A copy of the smoke run, to change."""
    return shutil.copytree(
        smoke_run.path, tmp_path / "moved", ignore=shutil.ignore_patterns("wandb")
    )


BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@pytest.fixture(scope="session")
def browser():
    if BROWSER is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=FLAGS)


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True, viewport={"width": 1500, "height": 1000}) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        yield page
    assert not errors
