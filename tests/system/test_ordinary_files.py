"""Every kind of file that users write, saved as a Windows editor saves it, under awkward paths."""

import hashlib
import hmac
import json

from tests.support.model import bash, results, said
from tests.support.site import Site

TRIGGERS = """\
triggers:
  - id: 007
    provider: generic
    workflowId: resume
    workspaceName: boutique
    goalTemplate: "Réparer {{$.titre}}"
    hmacSecret: $CLEF  # from .env
    agentConfig:
      maxTurns: "20"
    checks: |
      test -e fait
      test -d .
"""
WORKFLOW = """\
id: resume
name: Résumé
description: Une étape.
version: 1.0.0
steps:
  - id: seule
    title: 一歩
    prompt: |
      Première ligne.
      Seconde ligne.
"""


def on_windows(text):
    return ("\ufeff" + text.replace("\n", "\r\n")).encode()


def test_files_with_a_bom_crlf_and_other_scripts_work_under_paths_with_spaces(tmp_path, model):
    site = Site(tmp_path.resolve() / "Zoë's files", model)
    (workspace := site.home / "mes projets" / "店").mkdir(parents=True)
    config = {"maxConcurrentSessions": 2, "maxDailyCostUsd": "5.50"}
    config["workspaces"] = {"boutique": {"path": "~/mes projets/店"}}
    files = {
        "triggers.yml": TRIGGERS,
        "config.json": json.dumps(config, indent=2, ensure_ascii=False),
        ".env": "# La clef\nexport CLEF='clef secrète'\n",
        "daemon-soul.md": "Sois bref.\nÉcris en français.\n",
        "workflows/mon résumé.yml": WORKFLOW,
    }
    for name, text in files.items():
        (site.state / name).write_bytes(on_windows(text))
    body = on_windows('{\n"titre": "l\'été"\n}\n')
    signature = hmac.new("clef secrète".encode(), body, hashlib.sha256).hexdigest()
    model.plan("Réparer l'été", bash("touch fait; pwd"))

    with site.cleanup:
        site.start()
        headers = {"X-WorkRail-Signature": signature}
        response = site.http.post(f"{site.url}/webhook/007", data=body, headers=headers)
        run = site.ended(response.json()["sessionId"])

    request = model.last("Réparer l'été")
    assert (run.state, site.events("config_warning")) == ("success", [])
    assert "Philosophy\nSois bref.\nÉcris en français.\n" in request["system"][0]["text"]
    assert "# Step: 一歩\nPremière ligne.\nSeconde ligne." in said(request)
    assert results(request)[0]["content"] == f"{workspace}\n"
