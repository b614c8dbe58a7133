"""A long job for the scripted model, and what the API would bill for its input."""

import json
from functools import partial

from tests.support.model import advance, bash
from tests.support.waiting import eventually
from workrail_actors.demo.model import call, reply
from workrail_actors.supervision.actor import Wake

# Of an uncached token's price. A write's depends on how many seconds the cache lasts.
_READ, _WRITE = 0.1, {300: 1.25, 3600: 2}
_SHORTEST_CACHED = 1024  # tokens
_LOOK_BACK = 20  # blocks before a mark in which the API looks for a cached prefix


def sixty_turns(site, reads=11, **step_keys):
    """The moves for the workflow `five-steps`: each step reads that many files of 4 kB."""
    site.workflow(
        "five-steps", *({"prompt": f"Study the files of part {n}."} | step_keys for n in range(5))
    )
    moves = []
    for step in range(5):
        for number in range(reads):
            path = site.workspace / f"file-{step}-{number}.txt"
            path.write_text("".join(f"{f'{path.stem} row {n} ':.<79}\n" for n in range(50)))
            reading = call("Read", filePath=str(path)) if number % 2 else bash(f"cat {path.name}")
            moves.append(reading)
        moves.append(advance())
    return moves


def cached(move):
    """A reply that says that it used the prompt cache."""
    return reply(move, usage={"input_tokens": 1, "cache_read_input_tokens": 5000})


def pass_time(site, clock, seconds):
    """Move the clock on in small steps, and let the CacheWarmer finish its check after each."""
    for _ in range(seconds // 20):
        clock.advance(20)
        actors = site.daemon.service.tree._entries
        eventually(partial(actors.get, "cache-warmer")).incarnation.ref.ask(Wake(), timeout=30)


def billed_tokens(requests, times=None, life_s=300, read_price=_READ):
    """The bill, in uncached input tokens. A token is counted as four bytes of compact JSON."""
    used_at, billed = {}, 0
    for request, now in zip(requests, times or [0] * len(requests), strict=True):
        cache = {prefix for prefix, at in used_at.items() if now - at < life_s}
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
        billed += read * read_price + (marked - read) * _WRITE[life_s] + tokens[-1] - marked
        used_at |= {prefixes[mark]: now for mark in marks}
    return round(billed)


def requests_with_slow_checks(site, clock, minutes, reads=11):
    """Run `sixty_turns` with a verification of that length after each step, of `reads` + 2 turns.

    Returns each request to the model, with its time.
    """
    command = "touch began; until rm go 2>/dev/null; do sleep 0.01; done"
    moves = sixty_turns(site, reads, verification={"command": command})
    for end in range(len(moves), 0, -(reads + 1)):
        moves.insert(end, advance())  # for the step that a verification adds
    sent, answer, model = [], site.model.answer, site.model

    def timed(method, path, headers, body):
        sent.append((json.loads(body), clock.now()))
        return answer(method, path, headers, body)

    model.answer = timed
    site.trigger(workflowId="five-steps")
    site.start_here(clock)
    run_id = site.submit("go", *map(cached, moves))
    for _ in range(5):
        eventually((site.workspace / "began").exists)
        (site.workspace / "began").unlink()
        pass_time(site, clock, minutes * 60)
        (site.workspace / "go").touch()
    assert site.ended(run_id).state == "success"
    return sent


def bills(sent, read_price=_READ):
    """The bill, and what it would be with no refreshes: at five minutes, and at one hour."""
    bill = partial(billed_tokens, read_price=read_price)
    turns = list(zip(*(pair for pair in sent if pair[0]["max_tokens"]), strict=True))
    return bill(*zip(*sent, strict=True)), bill(*turns), bill(*turns, life_s=3600)
