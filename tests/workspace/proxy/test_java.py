"""Maven and Gradle download through the proxy, from a repository on loopback."""

import hashlib
import sys

import pytest

from tests.support.package_index import PackageIndex
from tests.support.sandboxes import BACKENDS, Host, put
from tests.support.waiting import tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's bounds")

ID = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>"
PARENT = f"<project><modelVersion>4.0.0</modelVersion>{ID}<packaging>pom</packaging></project>"
PATH = "/test/parent/1/parent-1.pom"
REPOSITORY = "<repositories><repository><id>central</id><url>{}</url></repository></repositories>"
BUILD = """\
repositories {{ maven {{ url = '{}' }} }}
configurations {{ wanted }}
dependencies {{ wanted 'test:parent:1@pom' }}
println configurations.wanted.singleFile
"""


@pytest.fixture
def index(tmp_path):
    with PackageIndex(tmp_path) as index:
        index.pages[PATH] = 200, {}, PARENT.encode()
        index.pages[f"{PATH}.sha1"] = 200, {}, hashlib.sha1(PARENT.encode()).hexdigest().encode()
        yield index


def host_for(index, backend, folder="host"):
    host = Host(index.folder / folder, backend)
    host.env["SSL_CERT_FILE"] = str(index.ca_file)
    return host


def put_pom(host, repositories):
    project = f"<modelVersion>4.0.0</modelVersion><parent>{ID}</parent><artifactId>a</artifactId>"
    put(host.workspace / "pom.xml", f"<project>{project}{repositories}</project>")


@pytest.mark.parametrize("backend", [name for name in BACKENDS if name != "image"])
def test_maven_downloads_into_the_runs_home(index, backend):
    tool("mvn")
    host = host_for(index, backend)
    put_pom(host, REPOSITORY.format(index.url))

    output = host.output(f"mvn -B -q validate; cat ~/.m2/repository{PATH}", {"hosts": [index.host]})

    assert PARENT in output


@pytest.mark.parametrize(
    ("folder", "command"),
    [
        ("host", "mvn -B -s own.xml validate"),
        ("a space", "mkdir ~/.m2; mv own.xml ~/.m2/settings.xml; mvn -B validate"),
    ],
)
def test_maven_keeps_the_projects_own_settings(index, folder, command):
    tool("mvn")
    host = host_for(index, "", folder)
    put_pom(host, REPOSITORY.format("https://localhost:1"))
    mirror = f"<mirror><id>own</id><mirrorOf>*</mirrorOf><url>{index.url}</url></mirror>"
    put(host.workspace / "own.xml", f"<settings><mirrors>{mirror}</mirrors></settings>")

    assert "Downloaded from own" in host.output(command, {"hosts": [index.host]})


def test_gradle_downloads_into_the_runs_home_and_keeps_the_triggers_options(index):
    tool("gradle")
    host = host_for(index, "bwrap")  # Gradle needs UDP, which sandlock refuses
    put(host.workspace / "settings.gradle")
    put(
        host.workspace / "build.gradle", BUILD.format(index.url) + "println System.getProperty('a')"
    )

    output = host.output("gradle -q help", {"hosts": [index.host]}, env={"GRADLE_OPTS": "-Da=kept"})

    assert f"{host.state}/runs/1/home/.gradle/caches" in output
    assert "kept" in output.split()
