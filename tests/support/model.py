"""The scripted model for tests: each goal has its own list of moves."""

import re
import threading
from collections import defaultdict

from workrail_actors.demo.model import ScriptedModel, call, reply
from workrail_actors.demo.server import Response
from workrail_actors.llm.conversation import result_text

_GOAL = re.compile(r'<untrusted_data source="goal">\n(.*?)\n</untrusted_data>', re.DOTALL)


def bash(command):
    return call("Bash", command=command)


def advance(notes="Did the step.", **more):
    """A move that submits the current step."""
    return call("continue_workflow", notesMarkdown=notes, **more)


def longest(*content):
    """A move whose reply is as long as the request allows. That uses up a small cap."""
    return lambda request: reply(*content, usage={"output_tokens": request["max_tokens"]})


def blocks(request, kind):
    return [b for message in request["messages"] for b in message["content"] if b["type"] == kind]


def results(request):
    """The tool results of a request, oldest first."""
    return blocks(request, "tool_result")


def said(request):
    """All the text that the daemon sent in a request's messages, including tool results."""
    user = [b for m in request["messages"] if m["role"] == "user" for b in m["content"]]
    texts = (block for block in user if block["type"] != "image")
    return "\n".join(block.get("text") or result_text(block) for block in texts)


class Hold:
    """A move that blocks the model's reply until `release`, and then makes the move `then`."""

    def __init__(self, then=None):
        self.then = then
        self._reached, self._released = threading.Event(), threading.Event()

    def __call__(self, request):
        self._reached.set()
        self._released.wait(170)
        return self.then

    def wait_until_reached(self):
        assert self._reached.wait(60), "the model was never asked"

    def release(self):
        self._released.set()


class Model(ScriptedModel):
    """A stand-in model that replies with the moves planned for each goal.

    A move is a content block, a list of them, a Response, None (drop the connection), or a function
    of the request that returns one of those. When a goal has no moves left, the model submits the
    step.
    """

    def __init__(self):
        super().__init__(self._next)
        self.requests = defaultdict(list)  # by goal
        self.otherwise = lambda request: advance()
        self._moves = {}

    def plan(self, goal, *moves):
        """Set the moves for the runs whose goal contains this text."""
        self._moves[goal] = list(moves)

    def last(self, goal):
        return self.requests[goal][-1]

    def _next(self, request):
        found = _GOAL.search(request["messages"][0]["content"][0]["text"])
        goal = found[1] if found else ""
        key = goal if goal in self._moves else next((g for g in self._moves if g in goal), goal)
        self.requests[key].append(request)
        move = self._moves[key].pop(0) if self._moves.get(key) else self.otherwise
        while callable(move):
            move = move(request)
        if move is None or isinstance(move, Response):
            return move
        return reply(*move) if isinstance(move, list) else reply(move)
