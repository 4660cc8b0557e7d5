"""One browser, one tab and one server for the whole package."""

import httpx
import pytest

from modelyard.backends.xla.decoder import XlaDecoder
from modelyard.backends.xla.encoder import XlaEncoder
from tests.console.cluster import Cluster, serving
from tests.console.models import PIPELINES, write_models
from tests.fixtures.browser import WIDE, chromium, watched_page


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def shared_cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for backend in (XlaEncoder, XlaDecoder):  # Only the shapes that are used are compiled.
            patch.setattr(backend, "compile", lambda *_: None)
        cluster = Cluster(write_models(tmp_path_factory.mktemp("models")), PIPELINES)
    yield cluster
    cluster.close()


@pytest.fixture(scope="package")
def url(shared_cluster):
    with serving(shared_cluster.app()) as url:
        yield url


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.reset()


@pytest.fixture(scope="package")
def tab(browser, url):
    with watched_page(browser, url) as page:
        yield page


@pytest.fixture
def page(tab, cluster):
    yield tab
    tab.goto("about:blank")
    tab.set_viewport_size(WIDE)


@pytest.fixture(scope="package")
def http(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        yield http
