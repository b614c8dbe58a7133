"""Sends Maven and Gradle to the proxy. Java reads neither HTTPS_PROXY nor SSL_CERT_FILE.

JAVA_TOOL_OPTIONS would reach every JVM, but each then prints it, which breaks tests of output.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

# Maven takes a proxy's password only from a settings file.
_MAVEN_PROXY = """\
<proxy>
  <id>worktrain-{scheme}</id><protocol>{scheme}</protocol>
  <host>127.0.0.1</host><port>{port}</port>
  <username>{user}</username><password>{password}</password>
  <nonProxyHosts>{direct}</nonProxyHosts>
</proxy>
"""
# The scratch folder's ~/.mavenrc sources this. Maven merges two settings files, the user's and the
# machine's. The proxy's file is given as the user's, unless the project has its own.
_MAVEN_SCRIPT = """\
jvm={options}
if [ -e "$HOME/.m2/settings.xml" ] ||
  {{ printf '%s\\n' "$@"; cat .mvn/maven.config 2>/dev/null; }} | grep -Eq '(^| )(-s|--settings)'
then set -- --global-settings {settings} "$@"
else set -- --settings {settings} "$@"
fi
"""


def java_environment(
    folder: Path, certificate: bytes, port: int, login: str, direct: Sequence[str]
) -> dict[str, str]:
    """Write what Maven and Gradle need into `folder`, and return the variables that name it.

    `direct` lists the hosts that they should reach without the proxy.
    """
    store, settings, script = (folder / name for name in ("ca.p12", "settings.xml", "mavenrc"))
    authority = pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(certificate), b"worktrain")
    store.write_bytes(pkcs12.serialize_java_truststore([authority], NoEncryption()))
    user, _, password = login.partition(":")
    options = [
        f"-Djavax.net.ssl.trustStore={store}",
        "-Djavax.net.ssl.trustStoreType=PKCS12",
        "-Djdk.http.auth.tunneling.disabledSchemes=",  # or the wrappers would send no password
    ]
    if "localhost" not in direct or "127.0.0.1" not in direct:
        options.append("-Dhttp.nonProxyHosts=")  # with any other value, Java adds the loopback
    proxies = ""
    values = {"Host": "127.0.0.1", "Port": port, "User": user, "Password": password}
    for scheme in ("http", "https"):
        options += [f"-D{scheme}.proxy{name}={value}" for name, value in values.items()]
        proxies += _MAVEN_PROXY.format(
            scheme=scheme, port=port, user=user, password=password, direct="|".join(direct)
        )
    settings.write_text(f"<settings><proxies>\n{proxies}</proxies></settings>\n", encoding="utf-8")
    quoted = {"options": shlex.quote(shlex.join(options)), "settings": shlex.quote(str(settings))}
    script.write_text(_MAVEN_SCRIPT.format(**quoted), encoding="utf-8")
    return {"GRADLE_OPTS": shlex.join(options), "WORKTRAIN_MAVENRC": str(script)}
