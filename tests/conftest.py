import os
import shutil

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Before torch loads: the models are small, and tests run side by side.

from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

import harness
import samples
from tercet.jobs.compose import Composer
from tercet.training.plan import Plan

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    """Keep the tests away from the user's cache, W&B login and W&B server."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "SLURM_"))]:
            patch.delenv(name)
        for name in ("TERCET_CACHE", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "HF_DATASETS_CACHE"):
            patch.setenv(name, str(home / name.lower()))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("HF_DATASETS_OFFLINE", "1")
        yield


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return samples.Corpora(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def trained(corpus, tmp_path_factory):
    """A function from a task, and any overrides, to the folder of a short run of it, which tests must not change."""

    @cache
    def run_of(task, *overrides):
        folder = tmp_path_factory.mktemp(task)
        harness.train(folder, *corpus[task], *harness.BRIEFLY, *overrides).succeeded()
        return harness.only_run(folder)

    return run_of


@pytest.fixture(scope="session")
def pretrained():
    """A function from a model's name on Hugging Face to the same, which skips the test if it cannot be had."""

    def available(name):
        from huggingface_hub import snapshot_download

        try:
            snapshot_download(name, allow_patterns=["config.json"])  # As Tercet asks for it.
        except Exception as error:
            pytest.skip(f"{name} cannot be downloaded: {error}")
        return name

    return available


@pytest.fixture(scope="session")
def plan_of():
    return lambda *overrides: Plan.make(Composer().config(overrides))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("TERCET_DATA"):
        pytest.skip("TERCET_DATA does not name the folder of the real corpora")
    return Path(os.environ["TERCET_DATA"])


@pytest.fixture
def page():
    """A page of a real browser. Its `faults` list script errors and requests for anything but the file itself."""
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as browser:
        page = browser.new_page(offline=True)
        page.faults = []
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("request", lambda request: request.is_navigation_request() or page.faults.append(request))
        yield page
