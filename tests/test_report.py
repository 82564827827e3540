"""report.html in real Chromium."""

import shutil

import networkx
import numpy as np
import pandas
import pytest
from matplotlib.figure import Figure

from pc_gpu import Covariance, PCWarning, pc, simulate
from pc_gpu.outputs import view, write_folder
from tests.problems import exact_correlations
from tests.test_outputs import SHOWN, analysis, awkward_result, chain_result, mixed_result

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_report(browser, tmp_path):
    """Also checks that the page asks for nothing but itself and logs no error, such as a blocked request."""
    page, problems = browser.new_page(offline=True, viewport={"width": 1300, "height": 900}), []
    address = (tmp_path / "report.html").as_uri()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith((address, "data:")) or problems.append(request.url))

    def open_(result, **options):
        write_folder(result, tmp_path, **options)
        page.goto(address)
        return page

    yield open_
    page.close()
    assert not problems


def settle(page, gene):
    page.wait_for_function("gene => byId('gene').textContent === gene && byId('canvas').ariaBusy === 'false'", arg=gene)


def search(page, text, gene=None):
    page.fill("#search", text)
    page.press("#search", "Enter")
    settle(page, gene or text)


def rows(page, selector):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent).filter(Boolean))"
    return page.locator(f"{selector} tr:has(td)").evaluate_all(cells)


def drawn_edges(page):
    edges = "network.body.data.edges.map(e => [names[e.from], names[e.to], e.arrows.to.enabled, Boolean(e.dashes)])"
    return set(map(tuple, page.evaluate(edges)))


def click_between(page, first, second):
    place = """ends => {
        const [a, b] = ends.map(name => network.canvasToDOM(network.getPosition(positions.get(name))));
        return {x: (a.x + b.x) / 2, y: (a.y + b.y) / 2};
    }"""
    page.click("#canvas", position=page.evaluate(place, [first, second]))


def test_page_agrees_with_the_result(open_report):
    result = mixed_result()
    page = open_report(result, data_notes={"read": "40 genes in rows"})
    summary = page.inner_text("#summary")
    assert all(
        text in summary for text in ("40 genes in rows", result.summary()["edges"], result.version, "alpha=0.05")
    )
    assert all(words in page.inner_text("#meaning") for words in ("hidden confounders", "linear Gaussian", "feedback"))
    assert [int(row[1]) for row in rows(page, "#levels")] == list(result.levels["edges"])
    degree = result.skeleton.sum(axis=0)
    histogram = {int(edges): int(genes) for edges, genes in rows(page, "#degrees") if int(genes)}
    assert histogram == pandas.Series(degree).value_counts().to_dict()

    edges, hub = result.edges(), result.names[degree.argmax()]
    arrows = edges[edges["type"] == "directed"]
    counts = degree.max(), sum(arrows["source"] == hub), sum(arrows["target"] == hub)
    assert rows(page, "#hubs")[0] == [hub, *map(str, counts)]
    expected = {(edge.source, edge.target, edge.type == "directed", edge.conflict) for edge in edges.itertuples()}
    assert {edge[2:] for edge in expected} >= {(True, False), (False, False), (False, True)}
    assert drawn_edges(page) == expected

    for radius in (1, 2):
        page.select_option("#radius", str(radius))
        near = set(networkx.ego_graph(result.to_networkx(), hub, radius, undirected=True))
        assert drawn_edges(page) == {edge for edge in expected if near >= set(edge[:2])}


def test_search_clicks_and_back(open_report):
    weights = np.zeros((4, 4))
    weights[[0, 2, 1], [1, 1, 3]] = 0.7
    result = pc(Covariance(exact_correlations(weights), 1000), names=["TP53BP1", "TP53", "ATM", "MDM2"])
    page = open_report(result)
    search(page, "mdm", "MDM2")
    assert [row[:2] for row in rows(page, "#neighbours")] == [["←", "TP53"]]
    search(page, " tp53 ", "TP53")
    assert {tuple(row[:2]) for row in rows(page, "#neighbours")} == {("←", "TP53BP1"), ("←", "ATM"), ("→", "MDM2")}
    for cause, effect in [("TP53", "MDM2"), ("ATM", "TP53")]:
        click_between(page, cause, effect)
        assert page.inner_text("#evidence h3") == f"{cause} → {effect}"
    click_between(page, "ATM", "ATM")
    settle(page, "ATM")
    page.go_back()
    settle(page, "TP53")
    page.fill("#search", "absent")
    assert page.inner_text("#matches") == "No gene matches"


def test_evidence_and_analyses(open_report):
    result = chain_result(["A", "B", "C", "D"])
    columns = ["source", "target", "frequency", "forward", "backward", "undirected"]
    table = pandas.DataFrame([("A", "B", 0.9, 0.5, 0.3, 0.1), ("C", "B", 0.7, 0.6, 0.1, 0.0)], columns=columns)
    figure = Figure()
    figure.subplots().plot([0, 1])
    causes = pandas.DataFrame({"cause": ["D", "unknown"], "lower_bound": [0.12345, np.nan]})
    page = open_report(result, analyses=[analysis("stability", table), analysis("causes", causes, figure)])
    search(page, "B")
    for other, frequency, directions in [("A", "90%", "50% →, 30% ←, 10%"), ("C", "70%", "10% →, 60% ←, 0%")]:
        page.locator("#neighbours tr", has_text=other).locator("td").last.click()
        r, p_value, found, direction = page.locator("#evidence dd").all_inner_texts()
        edge = result.edges().set_index("source").loc[min(other, "B")]
        assert float(r) == round(edge.partial_correlation, 2)
        assert float(p_value) == pytest.approx(edge.p_value, rel=0.06, abs=0)
        assert frequency in found and direction.startswith(directions)

    assert rows(page, "#causes") == [["D", "0.123"], ["unknown"]]
    assert "Some <b>words</b>." in page.inner_text("#causes") and "seed=3" in page.inner_text("#causes")
    assert page.locator("#causes img").evaluate("image => image.naturalWidth") > 0
    page.click("#causes a")
    settle(page, "D")
    assert "not among" in page.inner_text("#evidence")
    assert page.locator("#canvas").bounding_box()["y"] > 0


def test_awkward_names_stay_text(open_report):
    result = awkward_result()
    table = pandas.DataFrame({"cause": result.names, SHOWN[1]: result.names})
    page = open_report(result, data_notes={SHOWN[0]: SHOWN[1]}, analyses=[analysis("causes", table)])
    assert [row[0] for row in rows(page, "#causes")] == SHOWN
    page.select_option("#radius", "1")
    for link, name in zip(page.locator("#causes a").all(), SHOWN, strict=True):
        link.dispatch_event("click")
        settle(page, name)
    search(page, "größe", "Größe-λ")
    search(page, "<img", SHOWN[1])
    assert SHOWN[1] in page.inner_text("#summary")
    assert (page.locator("script").count(), page.locator("img").count()) == (3, 0)
    assert page.title().startswith("Causal network")


@pytest.mark.parametrize("n_genes", [1, 200])
def test_no_edges(open_report, n_genes):
    page = open_report(pc(simulate(n_genes, 50, degree=0, seed=0).data, 1e-12, backend="cpu"))
    search(page, f"X{n_genes}")
    assert "No edges were found" in page.inner_text(".notice")
    assert page.inner_text("#status") == "1 gene and 0 edges"


def test_dense_early_stop_is_capped_and_says_so(open_report, monkeypatch, tmp_path):
    monkeypatch.setattr(view, "MOST_EDGES", 3000)
    with pytest.warns(PCWarning, match="undirected"):
        result = pc(simulate(250, 50, seed=0).data, 0.9, max_level=0, backend="cpu")
    page, n_edges = open_report(result), result.skeleton.nnz // 2
    stopped, capped = page.locator(".notice").all_inner_texts()
    assert "stopped early" in stopped and f"3,000 of the {n_edges:,} edges" in capped
    search(page, "X7")
    assert "Too many to draw" in page.inner_text("#status")
    edges = result.edges().query("source == 'X7' or target == 'X7'").nsmallest(10, "p_value")
    strongest = list(edges["source"].where(edges["source"] != "X7", edges["target"]))
    assert [row[1] for row in rows(page, "#neighbours")[:10]] == strongest
    graph = networkx.read_graphml(tmp_path / "graph.graphml")
    assert not graph.is_directed() and len(graph.edges) == n_edges
