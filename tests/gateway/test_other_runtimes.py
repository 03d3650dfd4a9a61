"""Runtimes with trust stores of their own trust the gateway and `ca_bundle`."""

import importlib.util
import shutil

import pytest

from gateway.world import TOKEN

JAVA = """
import javax.net.ssl.*;

public class Fetch {
    public static void main(String[] urls) throws Exception {
        for (String url : urls) {
            var uri = java.net.URI.create(url);
            var socket = (SSLSocket) SSLSocketFactory.getDefault().createSocket(uri.getHost(), uri.getPort());
            var parameters = socket.getSSLParameters();
            // By itself, Java names only a host with a dot.
            parameters.setServerNames(java.util.List.of(new SNIHostName(uri.getHost())));
            socket.setSSLParameters(parameters);
            var form = "GET / HTTP/1.1%nHost: %s%nAuthorization: %s%n%n";
            socket.getOutputStream().write(String.format(form, uri.getAuthority(), System.getenv("TOKEN")).getBytes());
            socket.getInputStream().read();
        }
    }
}
"""
HTTPLIB2 = """
import httplib2, os, sys
for url in sys.argv[1:]:
    httplib2.Http().request(url, headers={"Authorization": os.environ["TOKEN"]})
"""
RUN = """
os.chdir(os.environ["TMPDIR"])
with open(name, "w") as file:
    file.write(source)
value = subprocess.run([program or sys.executable, name, *urls], check=True).returncode
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "name", "source"), [("java", "Fetch.java", JAVA), ("", "fetch.py", HTTPLIB2)], ids=["java", "httplib2"]
)
def test_child_trusts_the_gateway_and_a_private_authority(world, program, name, source):
    if not (shutil.which("javac", path="/usr/bin") if program else importlib.util.find_spec("httplib2")):
        pytest.skip("a JDK is not installed" if program else "httplib2 is not installed")

    world.run("holder", RUN, program=program, name=name, source=source, urls=[world.api.url, world.other.url])

    assert world.api.seen[0].headers["Authorization"] == TOKEN
    assert world.other.seen[0].headers["Authorization"] != TOKEN
