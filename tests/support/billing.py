"""A long job for the scripted model, and what the API would bill for its input."""

import json

from tests.support.model import advance, bash
from workrail_actors.demo.model import call

_READ, _WRITE = 0.1, 1.25  # of an uncached token's price
_SHORTEST_CACHED = 1024  # tokens
_LOOK_BACK = 20  # blocks before a mark in which the API looks for a cached prefix


def sixty_turns(site):
    """The moves for the workflow `five-steps`: each step reads eleven files of 4 kB."""
    site.workflow("five-steps", *(f"Study the files of part {n}." for n in range(5)))
    moves = []
    for step in range(5):
        for number in range(11):
            path = site.workspace / f"file-{step}-{number}.txt"
            path.write_text("".join(f"{f'{path.stem} row {n} ':.<79}\n" for n in range(50)))
            reading = call("Read", filePath=str(path)) if number % 2 else bash(f"cat {path.name}")
            moves.append(reading)
        moves.append(advance())
    return moves


def billed_tokens(requests):
    """The bill, in uncached input tokens. A token is counted as four bytes of compact JSON."""
    cache, billed = set(), 0
    for request in requests:
        turns = (block for message in request["messages"] for block in message["content"])
        prefixes, tokens, marks = [hash(request["model"])], [0], []
        for block in (*request["tools"], *request["system"], *turns):
            content = {key: value for key, value in block.items() if key != "cache_control"}
            text = json.dumps(content, separators=(",", ":"))
            prefixes.append(hash((prefixes[-1], text)))
            tokens.append(tokens[-1] + len(text) / 4)
            if "cache_control" in block and tokens[-1] >= _SHORTEST_CACHED:
                marks.append(len(tokens) - 1)
        near = (end for mark in marks for end in range(max(mark - _LOOK_BACK, 0), mark + 1))
        read = max((tokens[end] for end in near if prefixes[end] in cache), default=0)
        marked = tokens[max(marks, default=0)]
        billed += read * _READ + (marked - read) * _WRITE + tokens[-1] - marked
        cache.update(prefixes[mark] for mark in marks)
    return round(billed)
