"""Building and encoding requests a message at a time."""

import json
from itertools import groupby

from hypothesis import given
from hypothesis import strategies as st

from workrail_actors.llm import request
from workrail_actors.llm.conversation import RequestBuilder, text_message
from workrail_actors.llm.request import RequestEncoder

MESSAGES = st.builds(text_message, st.sampled_from(["user", "assistant"]), st.text(max_size=3))
SYSTEM = text_message("system", "Be good.")


@given(st.lists(st.lists(MESSAGES, min_size=1, max_size=14), max_size=3))
def test_each_request_is_the_whole_conversation_with_its_last_two_prompts_marked(conversations):
    encoder = RequestEncoder()
    for messages in conversations:
        builder = RequestBuilder([SYSTEM])
        for count, message in enumerate(messages, 1):
            builder.add(message)

            sent = json.loads(encoder.encode({"model": "m", **builder.body()}))

            expected = [
                {"role": role, "content": [dict(each.content[0]) for each in group]}
                for role, group in groupby(messages[:count], lambda each: each.role)
            ]
            for turn in [turn for turn in expected if turn["role"] == "user"][-2:]:
                turn["content"][-1]["cache_control"] = {"type": "ephemeral"}
            assert (sent["model"], sent["messages"]) == ("m", expected)


def test_a_late_request_encodes_no_more_than_an_early_one(monkeypatch):
    builder, encoder, sizes = RequestBuilder([SYSTEM]), RequestEncoder(), []
    to_json = request.to_json

    def counting(value):
        sizes[-1] += len(encoded := to_json(value))
        return encoded

    monkeypatch.setattr(request, "to_json", counting)
    for _ in range(200):
        builder.add(text_message("assistant", "Done."))
        builder.add(text_message("user", "Go on."))
        sizes.append(0)
        encoder.encode(builder.body())

    assert sizes[-1] == sizes[5]
