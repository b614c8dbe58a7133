"""The floor for `commands`: a loop that only calls the SDK, syncs two commits and starts Bash.

It has no sandbox, caps, masking, events or workflow. Its arguments are the model's address and a
file with the first request.
"""

import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import anthropic
from pydantic_core import to_json

from workrail_actors.llm.replies import ReplyAssembler

sdk = anthropic.Anthropic(base_url=sys.argv[1], api_key="unused")
first = Path(sys.argv[2])
body = json.loads(first.read_bytes())
body.pop("fallbacks", None)
db = sqlite3.connect(first.with_suffix(".sqlite3"), isolation_level=None)
db.executescript(
    """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
       CREATE TABLE IF NOT EXISTS messages (content BLOB)"""
)


def store(role, content):
    body["messages"].append({"role": role, "content": content})
    db.execute("INSERT INTO messages VALUES (?)", [to_json(content)])


while True:
    assembler = ReplyAssembler()
    options = {"cast_to": object, "stream": True, "stream_cls": anthropic.Stream[object]}
    for event in sdk.post("/v1/messages", content=to_json(body), **options):
        assembler.add(event)
    store("assistant", content := assembler.reply(body).content)
    if (call := content[0])["name"] != "Bash":
        break
    argv = ["/bin/bash", "-c", call["input"]["command"]]
    output = subprocess.check_output(argv, env={"LANG": "C.UTF-8"}, text=True)
    store("user", [{"type": "tool_result", "tool_use_id": call["id"], "content": output}])
