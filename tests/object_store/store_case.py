"""What every test of s3:// starts from. A file of them ends with `main()`, and is run as

NAME_test.py TROUPE [TEST...]
"""

import os
import re
import secrets
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from fault_proxy import FaultProxy
from s3_server import PATIENCE, REGION, S3Server, await_condition


class StoreCase(unittest.TestCase):
    """Each test has a new bucket, proxy and current folder. `self.server` goes past the proxy."""

    program: Path
    server: S3Server

    def setUp(self) -> None:
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="troupe-s3-")))
        self.folder = self.root / "work"
        self.folder.mkdir()
        self.bucket = f"test-{secrets.token_hex(4)}"
        self.uri = f"s3://{self.bucket}"
        self.server.make_bucket(self.bucket)
        self.proxy = FaultProxy(self.server.port)
        self.addCleanup(self.proxy.stop)
        # With nothing else of AWS's, no client looks beyond this machine.
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not re.match(r"AWS_|TROUPE_|SSL_CERT|\w+_proxy$", name, re.IGNORECASE)
        } | {
            "AWS_ENDPOINT_URL": self.proxy.url,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": self.server.access_key,
            "AWS_SECRET_ACCESS_KEY": self.server.secret_key,
            "AWS_EC2_METADATA_DISABLED": "true",
            "HF_HUB_OFFLINE": "1",
            "HOME": str(self.root),
        }

    def tearDown(self) -> None:
        self.assertEqual(list(self.root.rglob("s3:")), [], "a URI was taken for a local path")

    def put(self, key: str, content: bytes | str) -> None:
        self.server.put(f"{self.bucket}/{key}", content)

    def get(self, key: str) -> bytes:
        return self.server.get(f"{self.bucket}/{key}")

    def keys(self, folder: str) -> list[str]:
        return self.server.keys(f"{self.bucket}/{folder}")

    def attempt(self, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        """Runs `troupe`, with some variables changed."""
        return subprocess.run(
            [self.program, *arguments],
            cwd=self.folder,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE,
            check=False,
        )

    def troupe(self, *arguments: str, **variables: str) -> str:
        """Returns the output of a command that must succeed."""
        result = self.attempt(*arguments, **variables)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertNotIn("FinalizeS3", result.stderr)
        return result.stdout

    def refusal(self, *arguments: str, **variables: str) -> str:
        """Returns the message of a command that must fail, without a crash."""
        result = self.attempt(*arguments, **variables)
        self.assertIn(result.returncode, (1, 2), result.stdout + result.stderr)
        return result.stderr

    def spawn(self, name: str, *arguments: str, **variables: str) -> subprocess.Popen[bytes]:
        """Starts `troupe` in the folder `name`, with its output in `name`.log. It ends with the test."""
        (self.root / name).mkdir(exist_ok=True)
        with (self.root / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                [self.program, *arguments],
                cwd=self.root / name,
                env=self.environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.addCleanup(process.wait, PATIENCE)
        self.addCleanup(process.terminate)
        return process

    def start_two_nodes(self) -> None:
        """Later commands use this cluster. Each node has a home and a temporary folder of its own."""
        self.environment["TROUPE_TOKEN"] = secrets.token_hex(16)
        address = self.start_node("head", "--head", "--port", "0", "--http-port", "0")
        self.start_node("node", "--address", address)
        self.environment |= {"TROUPE_ADDRESS": address, "TROUPE_HOME": str(self.root / "head")}

    def start_node(self, name: str, *role: str) -> str:
        own = dict.fromkeys(["TROUPE_HOME", "TMPDIR", "HOME"], str(self.root / name))
        node = self.spawn(name, "start", *role, "--block", "--cpus", "1", "--gpus", "none", **own)
        log, address = self.root / f"{name}.log", r"127\.0\.0\.1:\d+"
        await_condition(f"the {name}", lambda: node.poll() is not None or re.search(address, log.read_text()))
        self.assertIsNone(node.poll(), log.read_text())
        return str(re.findall(address, log.read_text())[0])


def main() -> None:
    StoreCase.program = Path(sys.argv.pop(1)).resolve()
    with tempfile.TemporaryDirectory(prefix="troupe-minio-") as folder:
        StoreCase.server = S3Server(Path(folder))
        try:
            unittest.main(verbosity=2)
        finally:
            StoreCase.server.stop()
