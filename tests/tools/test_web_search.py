"""Against loopback servers alone. No sandbox here has a grant that reaches a real search engine."""

import json
import sys
from urllib.parse import parse_qs, urlsplit

import pytest

from hermes_runner.installation import install_command
from support import call, eventually
from tools import web

HITS = [
    {"title": f"标题 {n}", "url": f"https://site.example/{n}", "content": f"About {n}", "score": 1} for n in range(9)
]
EXPECTED = [{"title": hit["title"], "url": hit["url"], "description": hit["content"]} for hit in HITS]


@pytest.fixture
def search(project, site, monkeypatch):
    def run(instance=site.url, **arguments):
        monkeypatch.setenv("SEARXNG_URL", instance)
        project.configure(f"[sandbox.web]\nnetwork = ['{site.address}']")
        return call(project.runner("web"), "web_search", {"query": "c++ & 图书馆", **arguments})

    return run


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["/searx", "/searx/", "/searx/search"])
def test_searxng_is_used_where_it_is_configured(site, search, ending):
    site.serve("/searx/search", json.dumps({"results": [{"title": "No link"}, *HITS]}), "application/json")

    assert search(site.url + ending, limit=3) == {"results": EXPECTED[:3]}
    assert parse_qs(urlsplit(site.requests[0]).query) == {"q": ["c++ & 图书馆"], "format": ["json"]}


def test_no_results_is_no_error(site, search):
    site.serve("/search", '{"results": [], "unresponsive_engines": []}')

    assert search() == {"results": []}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (403, "", "search.formats"),
        (429, "", "429"),
        (200, "<html>", "doesn't answer as SearXNG"),
        (200, '{"results": [1]}', "doesn't answer as SearXNG"),
        (200, '{"results": [], "unresponsive_engines": [["brave", "timeout"]]}', "brave"),
    ],
)
def test_searxng_trouble_is_explained_without_its_password(site, search, status, body, said):
    site.serve("/search", body, status=status)

    result = search(f"http://user:hunter2@{site.address}")

    assert said in result["error"]
    assert "hunter2" not in result["error"]


@pytest.mark.slow
def test_bad_setting_and_blank_query_say_what_is_wrong(site, search):
    assert "SEARXNG_URL" in search(site.address)["error"]
    assert "blank" in search(query=" ")["error"]
    assert site.requests == []


@pytest.mark.slow
def test_private_instance_needs_a_grant_and_the_denial_gives_it(project, site):
    site.serve("/search", json.dumps({"results": HITS}))
    project.write(".env", f"SEARXNG_URL={site.url}")

    result = call(project.runner("web"), "web_search", {"query": "x"})

    assert result["error_type"] == "denied"
    assert site.requests == []
    project.configure(result["hint"].partition("\n")[2])
    assert call(project.runner("web"), "web_search", {"query": "x"}) == {"results": EXPECTED[:5]}


ONLY_LOCAL_ENGINE = """
import ddgs.base, ddgs.engines
from tools.web import web_search

class Local(ddgs.base.BaseSearchEngine):
    name = provider = "wikipedia"  # the one that it always asks for
    category, search_method, search_url = "text", "GET", {url!r}
    items_xpath, elements_xpath = "//li", dict(title="a/text()", href="a/@href", body="p/text()")

    def build_payload(self, query, **_):
        return dict(q=query)

ddgs.engines.ENGINES.clear()
ddgs.engines.ENGINES["text"] = dict(wikipedia=Local)
"""


def local_ddgs(project, site, granted_host):
    """The real ddgs, with its engines swapped for one on loopback."""
    top = ONLY_LOCAL_ENGINE.format(url=f"http://localhost:{site.server_port}/")
    project.tool("local_search", "return await web_search(args)", top=top, is_async=True)
    project.configure(f"[sandbox.local_search]\nnetwork = ['{granted_host}:{site.server_port}']")
    return project.runner()


@pytest.mark.slow
def test_ddgs_is_used_otherwise_and_its_client_works_in_a_sandbox(project, site):
    runner = local_ddgs(project, site, "localhost")

    site.serve("/", "".join("<li><a href='{url}'>{title}</a><p>{content}</p></li>".format(**hit) for hit in HITS))
    assert call(runner, "local_search", {"query": "about", "limit": 2}) == {"results": EXPECTED[:2]}
    site.serve("/", status=429)
    assert "gave nothing" in call(runner, "local_search", {"query": "about"})["error"]


@pytest.mark.slow
def test_ddgs_asks_the_keeper_for_addresses(project, site):
    """Its own resolver needs UDP, so it would find no real host. It would answer for localhost without asking."""
    call(local_ddgs(project, site, "127.0.0.1"), "local_search", {"query": "about"})

    assert site.requests == []
    expected = f"tried to connect to localhost:{site.url.rpartition(':')[2]}"
    eventually(lambda: any(record.get("text") == expected for record in project.log()))


def test_without_the_extra_the_reason_is_one_line_with_the_command(monkeypatch):
    for package in ("ddgs", "trafilatura"):
        monkeypatch.setitem(sys.modules, package, None)
    extract, search = map(web.registry.get_entry, ("web_extract", "web_search"))

    for reason in (extract.why_unavailable(), search.why_unavailable()):
        assert reason.startswith("it needs the web extra")
        assert reason.endswith(install_command(".[web]"))
        assert "\n" not in reason
    monkeypatch.setenv("SEARXNG_URL", "http://searx.example")
    assert search.why_unavailable() is None
