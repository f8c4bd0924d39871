from types import SimpleNamespace

import pytest

from graphmech import GraphmechError
from graphmech.patching.choosing import choose_contrast
from graphmech.tasks.parsing import parse_prompt
from tests.support import setup_of


@pytest.mark.parametrize(("edge_count", "edges_tried"), [(4, 4), (9, 8)])
def test_a_vain_search_for_an_edit_says_how_many_edges_it_tried(edge_count, edges_tried):
    task = setup_of().task
    chain = " | ".join(f"{node} {node + 1}" for node in range(edge_count))
    gone_wrong = parse_prompt(task, f"{chain} S 1 E 4 PATH 1 3")
    always_says_4 = SimpleNamespace(
        model=None,
        task=task,
        top_tokens=lambda prompts: dict.fromkeys(prompts, task.vocab.label("4")),
    )
    with pytest.raises(GraphmechError, match=rf"found no minimal pair.*\({edges_tried} tried\)"):
        choose_contrast(always_says_4, gone_wrong, against=None)
