import json
import os
import re
from pathlib import Path

import jsonschema
import pytest

from graphmech.explorer.graph_json import graph_json


@pytest.fixture(scope="module")
def graph(smoke_run):
    return graph_json(
        smoke_run.trace(smoke_run.prompts(1)[0], node_threshold=0.95, edge_threshold=0.98)
    )


def test_graph_json_keeps_to_the_viewers_conventions(graph, smoke_run):
    ids = [node["node_id"] for node in graph["nodes"]]
    assert len(ids) == len(set(ids))
    assert {link[end] for link in graph["links"] for end in ("source", "target")} <= set(ids)
    assert min(link["weight"] for link in graph["links"]) < 0
    assert len({node["feature_type"] for node in graph["nodes"]}) == 4
    for node in graph["nodes"]:
        layer, index, position = node["node_id"].split("_")
        assert (layer, int(position)) == (node["layer"], node["ctx_idx"])
        if node["feature_type"] == "cross layer transcoder":
            assert node["feature"] == sum(range(int(layer) + int(index) + 1)) + int(index)
            assert 0 < node["influence"] < 0.96
        elif node["feature_type"] == "embedding":
            assert (layer, node["feature"]) == ("E", int(position))
            assert (
                smoke_run.task.vocab.words[int(index)]
                == graph["metadata"]["prompt_tokens"][int(position)]
            )
        elif node["feature_type"] == "logit":
            assert (layer, node["feature"]) == ("3", int(index))
            assert re.fullmatch(r'Output "\S+" \(p=\d\.\d{3}\)', node["clerp"])
        else:
            assert node["feature"] == int(index) == -1


def test_graph_json_fits_neuronpedias_schema(graph):
    schema = os.environ.get("GRAPHMECH_GRAPH_SCHEMA")
    if not schema:
        pytest.skip("set GRAPHMECH_GRAPH_SCHEMA to a copy of Neuronpedia's graph-schema.json")
    jsonschema.validate(graph, json.loads(Path(schema).read_text()))


def test_pages_load_nothing_from_elsewhere_and_their_links_lead_somewhere(smoke_run):
    report = (smoke_run.path / "report.html").read_text()
    links = re.findall(r'<a href="([^"#]+)"', report)
    assert len(links) == 2 and "which is wrong" in report and "which is correct" in report
    for page in (report, *((smoke_run.path / link).read_text() for link in links)):
        assert not re.search(r'src="(?!data:)|https?://|@import', page)
