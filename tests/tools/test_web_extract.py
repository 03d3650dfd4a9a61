"""Against loopback servers alone."""

import asyncio
import gzip
import socket
import ssl
import threading
import zlib

import pytest
import trustme

from support import call, eventually
from tools._builtin import fetching

PROSE = "The new library opened this morning, after four years of building, and it holds two million books. " * 4


def article(text=PROSE, head=""):
    return (
        f"<!DOCTYPE html><html><head>{head}<title>The  news</title><script>track()</script></head><body>"
        "<nav><a href='/'>Home</a> <a href='/login'>Log in</a></nav>"
        f"<article><h1>Opening day</h1><p>{text}</p><p>See the <a href='hours'>opening hours</a>, and <b>come</b>.</p>"
        "<ul><li>Reading rooms</li><li>A cafe</li></ul></article><footer>All rights reserved</footer></body></html>"
    )


def granted(project, *addresses):
    project.configure(f"[sandbox.web]\nnetwork = {list(addresses)}")
    runner = project.runner("web")
    return lambda *urls, **more: call(runner, "web_extract", {"urls": urls, **more})


@pytest.fixture
def extract(project, site):
    tool = granted(project, site.address)
    return lambda *urls, **more: tool(*urls, **more)["results"]


@pytest.mark.slow
@pytest.mark.core
def test_page_becomes_markdown_without_its_furniture(site, extract):
    url = site.serve("/news/today", article())

    [page] = extract(url)

    content = page.pop("content")
    assert page == {"url": url, "final_url": url, "title": "The news", "truncated": False}
    for part in ("# Opening day", PROSE.strip(), f"[opening hours]({site.url}/news/hours)", "**come**", "- A cafe"):
        assert part in content
    assert not any(part in content for part in ("Log in", "track()", "rights reserved"))


@pytest.mark.slow
def test_each_url_has_its_own_result_or_error_in_order(project, site):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{deaf.getsockname()[1]}"
        errors = {
            site.url + "/missing": "404",
            site.serve("/broken", article(), status=500): "500",
            site.serve("/blank", "<html><script>render()</script></html>"): "no text",
            site.serve("/nothing", ""): "no text",
            f"http://{closed}/": "refused",
            project.write("canary", "canary").as_uri(): "http://",
            "not a url": "http://",
            "http://127.0.0.1:port/": "not a valid URL",
            "http://127.0.0.1:99999/": "not a valid URL",
        }
        extract = granted(project, site.address, closed)

        result = extract(site.serve("/fine", "<p>Short.</p>"), *errors)

        assert "error" not in result
        fine, *others = result["results"]
        assert fine["content"] == "Short."
        for page, (url, said) in zip(others, errors.items(), strict=True):
            assert page["url"] == url
            assert said in page["error"]
        assert extract(*errors)["error"] == "None of the pages could be read."


@pytest.mark.slow
def test_redirects_are_followed_but_not_for_ever(project, site, extract):
    final = site.serve("/final", article())
    site.serve("/second", lambda: [bytes(1 << 20)] * 600, status=308, Location=final)
    canary = project.write("canary", "canary").as_uri()

    followed, loop, to_file = extract(
        site.serve("/first", status=302, Location="second"),
        site.serve("/loop", status=301, Location="/loop"),
        site.serve("/file", status=302, Location=canary),
    )

    assert followed["final_url"] == final
    assert "redirects more than" in loop["error"]
    assert "content" not in to_file


@pytest.mark.slow
def test_compression(site, extract):
    body = article().encode()
    bodies = [
        ("gzip", gzip.compress(body)),
        ("GZIP", gzip.compress(body[:200]) + gzip.compress(body[200:])),
        ("deflate", zlib.compress(body)),
        ("deflate", zlib.compress(body, wbits=-15)),
        ("deflate, gzip", gzip.compress(zlib.compress(body))),
        ("identity", body),
        ("gzip", body),
        ("br", body),
    ]

    *pages, false, unasked = extract(
        *(site.serve(f"/{n}", data, Content_Encoding=how) for n, (how, data) in enumerate(bodies))
    )

    assert all(PROSE.strip() in page["content"] and not page["truncated"] for page in pages)
    assert "damaged" in false["error"]
    assert "br" in unasked["error"]


@pytest.mark.slow
def test_gbk_whether_declared_or_not(site, extract):
    text = "今天上午，市图书馆的新馆正式向读者开放。馆内藏书超过两百万册，并设有专门的儿童阅览区。"
    ways = [("; charset=GBK", ""), ("", "<meta charset=gb2312>"), ("", "")]

    pages = extract(
        *(
            site.serve(f"/{n}", article(text, head).encode("gbk"), "text/html" + tail)
            for n, (tail, head) in enumerate(ways)
        ),
        site.serve(
            "/xhtml", ('<?xml version="1.0" encoding="gbk"?>' + article(text)).encode("gbk"), "application/xhtml+xml"
        ),
    )

    assert [text in page["content"] for page in pages] == [True] * 4


@pytest.mark.slow
@pytest.mark.parametrize("declared", [True, False])
def test_text_in_other_character_sets(site, extract, declared):
    texts = {
        "big5": "今天上午，市立圖書館的新館正式向讀者開放。館內藏書超過兩百萬冊，並設有專門的兒童閱覽區。",
        "shift_jis": "今日の午前、市立図書館の新館が開館しました。蔵書は二百万冊を超え、閲覧室もあります。",
        "euc-jp": "今日の午前、市立図書館の新館が開館しました。蔵書は二百万冊を超え、閲覧室もあります。",
        "euc-kr": "오늘 오전 시립 도서관의 새 건물이 문을 열었습니다. 장서는 이백만 권이 넘습니다.",
        "windows-1251": "Сегодня утром открылось новое здание городской библиотеки. В нём более двух миллионов книг.",
        "windows-1252": "La nouvelle bibliothèque a ouvert ce matin, près du théâtre : deux millions d’ouvrages.",
        "utf-8": "图书馆 café 🙂",
        "utf-16": "图书馆 café 🙂",
    }

    pages = extract(
        *(
            site.serve(f"/{name}", text.encode(name), f"text/plain; charset={name}" if declared else "text/plain")
            for name, text in texts.items()
        )
    )

    assert [page["content"] for page in pages] == list(texts.values())


@pytest.mark.slow
def test_replies_that_are_not_html(site, extract):
    plain, data, untyped, pdf, picture, mislabelled = extract(
        site.serve("/plain", "a <b> c\n  d", "text/plain"),
        site.serve("/data", '{"键": 1}', "application/ld+json"),
        site.serve("/untyped", article(), None),
        site.serve("/pdf", b"%PDF-1.7", "application/pdf"),
        site.serve("/picture", b"\x89PNG\0", "image/png"),
        site.serve("/mislabelled", b"\x89PNG\0", "text/html"),
    )

    assert (plain["content"], data["content"], untyped["title"]) == ("a <b> c\n  d", '{"键": 1}', "The news")
    assert "application/pdf" in pdf["error"]
    assert "image/png" in picture["error"]
    assert "binary" in mislabelled["error"]


@pytest.mark.slow
def test_replies_larger_than_the_memory_limit_are_cut(site, extract):
    packer, megabyte = zlib.compressobj(1, wbits=31), b"a" * (1 << 20)
    bomb = gzip.compress(b"".join(packer.compress(megabyte) for _ in range(600)) + packer.flush())

    pages = extract(
        site.serve("/long", lambda: [megabyte] * 600, "text/plain"),
        site.serve("/bomb", bomb, "text/plain", Content_Encoding="gzip, gzip"),
        char_limit=100,
    )

    assert [(page["content"], page["truncated"]) for page in pages] == [("a" * 100, True)] * 2


@pytest.mark.slow
def test_ten_large_pages_fit_the_output_limit(site, extract):
    url = site.serve("/wide", "汉\x01" * 1_500_000, "text/plain")

    pages = extract(*[url] * 10, char_limit=10**9)

    assert [page["truncated"] and len(page["content"]) > 10_000 for page in pages] == [True] * 10


COSTLY = {
    "many_tags": ("<p>word</p>" * 400_000, True),
    "unclosed_tags": ("<div>" * 1000 + "word", False),
    "huge_spans": ("<table>" + "<tr><td colspan=10000 rowspan=10000>word</td></tr>" * 3000, False),
}


@pytest.mark.slow
@pytest.mark.parametrize(("html", "truncated"), COSTLY.values(), ids=COSTLY)
def test_costly_markup_is_read_within_the_limits(site, extract, html, truncated):
    [page] = extract(site.serve("/", html))

    assert "word" in page["content"]
    assert page["truncated"] == truncated


@pytest.mark.slow
def test_pages_are_fetched_side_by_side(site, extract):
    everyone = threading.Barrier(3, timeout=20)
    url = site.serve("/", lambda: [b"%d" % everyone.wait()], "text/plain")

    assert sorted(page["content"] for page in extract(url, url, url)) == ["0", "1", "2"]


def test_server_that_drips_is_given_up_on(site, monkeypatch):
    monkeypatch.setattr(fetching, "PATIENCE", 0.5)
    never = threading.Event()
    url = site.serve("/", lambda: (b"." for _ in range(400) if not never.wait(0.05)))

    with pytest.raises(fetching.WebError, match="did not finish answering"):
        asyncio.run(fetching.fetch(url))


@pytest.mark.slow
def test_default_grant_refuses_loopback_and_the_log_has_the_grant(project, site):
    url = site.serve("/", article())
    runner = project.runner("web")

    result = call(runner, "web_extract", {"urls": url})

    assert result["error_type"] == result["results"][0]["error_type"] == "denied"
    assert site.address in result["error"]
    assert site.requests == []
    eventually(lambda: any(f'["public", "{site.address}"]' in record.get("hint", "") for record in project.log()))


@pytest.mark.slow
def test_redirect_cannot_reach_a_host_that_is_not_granted(site, new_site, extract):
    other = new_site()

    by_address, by_name = extract(
        site.serve("/", status=302, Location=other.serve("/", article())), f"http://localhost:{other.server_port}/"
    )

    assert by_address["error_type"] == "denied"
    assert other.address in by_address["error"]
    assert "grant" in by_name["error"]
    assert other.requests == []


@pytest.mark.slow
def test_https_certificate_is_checked(project, new_site, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(tls)
    site = new_site(tls)
    url, address = (text.replace("127.0.0.1", "localhost") for text in (site.serve("/", article()), site.address))

    assert "CERTIFICATE_VERIFY_FAILED" in granted(project, address)(url)["error"]

    monkeypatch.setenv("SSL_CERT_FILE", str(project.write("trust/ca.crt", authority.cert_pem.bytes())))
    project.configure(f"[sandbox.web]\nnetwork = ['{address}']\nread = ['trust']\nenv = ['SSL_CERT_FILE']")
    assert call(project.runner("web"), "web_extract", {"urls": [url]})["results"][0]["title"] == "The news"
