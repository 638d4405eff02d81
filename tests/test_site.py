"""The book as a user gets it: installed outside the checkout, built there, and read in Chromium."""

import functools
import os
import shutil
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from owpa_utils.errors import OwpaError
from owpa_utils.locations import ROOT
from owpa_utils.publishing.book import build_book
from owpa_utils.publishing.chapters import chapters

UV = [Path(sys.executable).with_name("uv")]  # `make` puts it there
pytestmark = pytest.mark.xdist_group("site")  # or each process would build it


def install(requirement, folder):
    """Gives a function that runs the installed `owpa` in an empty folder."""
    packages, work = folder / "packages", folder / "empty"
    work.mkdir()
    options = ["--quiet", "--no-deps", "--python", sys.executable, "--target", packages]
    subprocess.run([*UV, "pip", "install", *options, requirement], check=True)
    base = os.environ | {"PYTHONPATH": str(packages), "OWPA_HOME": str(folder / "home")}
    where = "from owpa_utils.locations import ROOT; print(ROOT)"
    assert str(packages) in subprocess.check_output(
        [sys.executable, "-c", where], cwd=work, env=base, text=True
    )

    def owpa(*arguments, **environment):
        subprocess.run(
            [packages / "bin" / "owpa", *arguments], cwd=work, env=base | environment, check=True
        )
        return work

    return owpa


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Built from a wheel, with a repository address, and with no model or renderer to be had."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*UV, "build", "--quiet", "--wheel", "--out-dir", folder, ROOT], check=True)
    owpa = install(next(folder.glob("*.whl")), folder)
    config = folder / "packages/owpa_utils/bundle/_config.yml"
    text = config.read_text().replace('  url: ""', "  url: https://github.com/owner/name")
    config.unlink()  # uv may have linked it to its cache
    config.write_text(text)
    work = owpa("book", MUJOCO_GL="disable", HF_HUB_OFFLINE="1", HF_HOME=str(folder / "no models"))
    assert not (folder / "home").exists(), "the published units should have been enough"
    assert (owpa("run", "scene", "--seed", "4") / "runs/scene.json").is_file()
    return work / "_build/html"


def test_it_works_when_installed_from_git(tmp_path):
    owpa = install(f"git+{ROOT.as_uri()}", tmp_path)
    assert (owpa("run", "scene", "--seed", "4") / "runs/scene.html").is_file()
    assert len(list((owpa("notebooks") / "notebooks").glob("*.ipynb"))) == len(chapters())


@pytest.fixture(scope="module")
def browser_and_address(site):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=site))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs chromium on the path")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser, f"http://127.0.0.1:{server.server_port}/"
        browser.close()
    server.shutdown()
    server.server_close()


@pytest.fixture
def visit(browser_and_address):
    """Opens pages at phone width in dark mode. Any error or outside request fails the test."""
    (browser, address), problems = browser_and_address, []
    page = browser.new_page(viewport={"width": 390, "height": 800}, color_scheme="dark")
    page.on(
        "console",
        lambda message: message.type == "error" and problems.append((page.url, message.text)),
    )
    page.on("pageerror", lambda error: problems.append((page.url, error)))
    page.route(
        lambda url: not url.startswith(address),
        lambda route: (problems.append(route.request.url), route.abort()),
    )

    def go(path):
        page.goto(address + path)
        return page

    yield go
    page.close()
    assert problems == []


def test_every_page_is_whole_and_fits_a_phone(site, visit):
    pages = sorted(site.glob("book/*.html")) + sorted(site.glob("notebooks/*.html"))
    assert len(pages) > 20
    for path in pages:
        page = visit(path.relative_to(site).as_posix())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
        assert page.evaluate("document.documentElement.dataset.theme") == "dark"
        assert page.evaluate("[...document.images].every(i => i.naturalWidth && i.alt)"), path
        assert "{{" not in page.locator("article.bd-article").inner_text(), path
        for link in map(urlparse, page.evaluate("[...document.links].map(a => a.href)")):
            if link.hostname == "127.0.0.1":
                target = site / unquote(link.path).lstrip("/")
                assert target.is_file(), (path, link.path)
                assert not link.fragment or f'id="{link.fragment}"' in target.read_text(
                    encoding="utf-8"
                ), (path, link)


def test_maths_search_and_videos(visit):
    assert visit("notebooks/00_primer.html").locator("math mfrac").bounding_box()["height"] > 25
    expect(visit("search.html?q=guardrail").locator("#search-results li").first).to_be_visible()
    for chapter in ("00_primer", "08_planning"):
        page = visit(f"notebooks/{chapter}.html")
        page.evaluate("Promise.all([...document.querySelectorAll('video')].map(v => v.play()))")
        page.locator("video").first.scroll_into_view_if_needed()
        page.wait_for_function("document.querySelector('video').currentTime > 0.2")


def test_the_explorer_works_without_a_kernel(visit):
    explorer = visit("notebooks/02_kitchens.html").locator(".owpa-explorer")
    first = explorer.locator("[name=wrist]").get_attribute("src")
    explorer.locator("[name=kitchen]").select_option("4")
    explorer.locator("[name=path]").select_option("via")
    explorer.locator("[name=move]").fill("16")
    expect(explorer.locator("output")).to_contain_text("Move 16.")
    expect(explorer.locator("output")).to_contain_text("0.1 cm. No contact")
    assert explorer.locator("[name=wrist]").get_attribute("src") != first


def test_downloads_and_colab(site):
    page = (site / "notebooks/01_scene.html").read_text(encoding="utf-8")
    assert "_sources/notebooks/01_scene.ipynb" in page
    assert "colab.research.google.com/github/owner/name/blob/gh-pages/colab/01_scene.ipynb" in page
    assert "github.com/owner/name" in (site / "colab/01_scene.ipynb").read_text(encoding="utf-8")


def test_the_menu_and_contents_open_on_a_phone(visit):
    for side, link in (("primary", "Glossary"), ("secondary", "load_kitchen")):
        page = visit("book/api.html")
        page.locator(f".{side}-toggle").click()
        expect(page.locator("dialog[open]").get_by_role("link", name=link).first).to_be_visible()


@pytest.mark.parametrize("fault", ["notebook", "page"])
def test_a_broken_notebook_or_page_fails_the_build_and_keeps_the_last_site(fault, tmp_path):
    for folder in ("book/_static", "notebooks", "out/html/_static"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(ROOT / "_config.yml", tmp_path)
    shutil.copy(ROOT / "book/references.bib", tmp_path / "book")
    (tmp_path / "_toc.yml").write_text("format: jb-book\nroot: book/intro\n")
    (tmp_path / "book/intro.md").write_text("# Title\n\n{{ scene.no_such_number }}\n")
    for name in ("index.html", ".nojekyll", "_static/owpa.css"):
        (tmp_path / "out/html" / name).write_text("earlier")
    if fault == "notebook":
        notebook = nbformat.read(ROOT / "notebooks/01_scene.ipynb", 4)
        notebook.cells.insert(2, nbformat.v4.new_code_cell("1 / 0"))
        nbformat.write(notebook, tmp_path / "notebooks/01_scene.ipynb")
    with pytest.raises(
        OwpaError, match="ZeroDivisionError" if fault == "notebook" else "did not build"
    ):
        build_book(tmp_path / "out", {}, root=tmp_path)
    assert (tmp_path / "out/html/index.html").read_text() == "earlier"
