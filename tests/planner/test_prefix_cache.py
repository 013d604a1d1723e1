"""The model of a prefix cache charges what an engine would compute."""

import json

import pytest

from sors_proxy.insight.rendering import render
from sors_proxy.planner.cost.prefix_cache import BLOCK, PrefixCache
from tests.prompts import chat, handbook, history, system, tools


@pytest.mark.parametrize("tools_first", [False, True])
@pytest.mark.parametrize("turns", [1, 20])
def test_the_beginning_of_the_very_first_system_text_is_reused(tools_first, turns):
    manual, cache = handbook(20_000, "shop"), PrefixCache()

    def cost(project):
        texts = (system(f"{manual}\n\nProject: {project}"), system("Be brief."), system("Be kind."))
        request = chat(*texts, *history(turns), tools=tools("search"))
        prompt = render(json.dumps(request).encode())
        return prompt.size - cache.compute(prompt.pieces(tools_first))

    assert cost("north") == 0
    assert cost("south") > len(manual) - BLOCK
