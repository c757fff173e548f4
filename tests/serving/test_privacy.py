import subprocess
import sys

SCRIPT = """
import sys
asked = []
sys.addaudithook(lambda event, details: event in ("socket.connect", "socket.getaddrinfo") and asked.append(details))
import tunedock_training.commands.package, bitsandbytes
assert not asked, asked
"""


def test_loading_the_libraries_contacts_nobody():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
