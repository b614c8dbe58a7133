"""A runner for the real Gitea's Actions. It speaks the runners' protocol, and executes nothing."""

import requests

from tests.support.waiting import eventually

_NOW = "2027-01-01T00:00:00Z"


class Runner:
    """Registers with one repository, and reports the results that a test gives it."""

    def __init__(self, gitea):
        self._url = f"{gitea.server.url}/api/actions/runner.v1.RunnerService"
        self._http = gitea.enter_context(requests.Session())
        self._http.trust_env = False
        token = gitea.api("POST", "/actions/runners/registration-token")["token"]
        runner = self._call("Register", name="test", token=token, labels=["linux"])["runner"]
        self._http.headers.update({f"x-runner-{key}": runner[key] for key in ("uuid", "token")})

    def _call(self, procedure, **fields):
        reply = self._http.post(f"{self._url}/{procedure}", json=fields)
        assert reply.ok, reply.text
        return reply.json()

    def run_next_job(self, outcome):
        """Wait for a job. `outcome` maps its name to its result, such as `failure`, and its log."""
        task = eventually(lambda: self._call("FetchTask").get("task"))
        result, log = outcome(task["context"]["job"])
        rows = [{"time": _NOW, "content": line} for line in log.splitlines()]
        self._call("UpdateLog", taskId=task["id"], index=0, rows=rows, noMore=True)
        result = f"RESULT_{result.upper()}"
        self._call("UpdateTask", state={"id": task["id"], "result": result, "stoppedAt": _NOW})
