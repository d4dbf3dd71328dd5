"""MinIO on loopback, which checks every signature, and a client of it that owes nothing to Troupe."""

import hashlib
import hmac
import http.client
import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

REGION = "eu-north-1"
PATIENCE = 120


def await_condition(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up after {PATIENCE} s waiting for {what}")
        time.sleep(0.02)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def find_minio() -> str:
    found = shutil.which("minio", path=Path(__file__).resolve().parents[2] / ".deps/minio/bin")
    found = found or shutil.which("minio")
    if not found:
        raise SystemExit("there is no minio; run `scripts/deps test`")
    return found


class S3Server:
    """Its methods take "bucket/key"."""

    def __init__(self, folder: Path) -> None:
        self.access_key, self.secret_key = "troupe-tests", secrets.token_hex(16)
        self.log = folder / "minio.log"
        for _ in range(3):  # Another program may take the port first.
            self.start(folder)
            await_condition("MinIO to start", lambda: self.process.poll() is not None or self.is_ready())
            if self.process.poll() is None:
                return
        raise AssertionError(f"MinIO does not start:\n{self.log.read_text()}")

    def start(self, folder: Path) -> None:
        self.port = free_port()
        environment = {
            "PATH": os.defpath,
            "HOME": str(folder),
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_SITE_REGION": REGION,
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CI_CD": "on",  # It then reserves little memory.
        }
        command = [
            find_minio(),
            "server",
            "--quiet",
            "--address",
            f"127.0.0.1:{self.port}",
            str(folder / "data"),
        ]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command], env=environment, stdout=log, stderr=log
            )

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def is_ready(self) -> bool:
        try:
            self.request("GET", "")
        except (OSError, http.client.HTTPException):
            return False
        return True

    def request(self, method: str, key: str, body: bytes = b"", query: dict[str, str] | None = None) -> bytes:
        """Signs with AWS's Signature Version 4. Raises OSError if the server refuses."""
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        digest = hashlib.sha256(body).hexdigest()
        headers = {"host": f"127.0.0.1:{self.port}", "x-amz-content-sha256": digest, "x-amz-date": now}
        path = quote("/" + key)
        fields = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted((query or {}).items()))
        lines = [f"{name}:{value}" for name, value in headers.items()]
        canonical = "\n".join([method, path, fields, *lines, "", ";".join(headers), digest])
        scope = [now[:8], REGION, "s3", "aws4_request"]
        text = ["AWS4-HMAC-SHA256", now, "/".join(scope), hashlib.sha256(canonical.encode()).hexdigest()]
        signature = f"AWS4{self.secret_key}".encode()
        for part in [*scope, "\n".join(text)]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.access_key}/{'/'.join(scope)}, "
            f"SignedHeaders={';'.join(headers)}, Signature={signature.hex()}"
        )
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            connection.request(method, f"{path}?{fields}", body, headers)
            response = connection.getresponse()
            content = response.read()
        finally:
            connection.close()
        if response.status >= 300:
            raise OSError(f"{method} {key}: {response.status} {content!r}")
        return content

    def make_bucket(self, bucket: str) -> None:
        self.request("PUT", bucket)

    def put(self, key: str, content: bytes | str) -> None:
        self.request("PUT", key, content.encode() if isinstance(content, str) else content)

    def get(self, key: str) -> bytes:
        return self.request("GET", key)

    def keys(self, folder: str) -> list[str]:
        """Every object below a bucket or a folder, relative to it. Markers of folders are left out."""
        bucket, _, prefix = (folder + "/").partition("/")
        query = {"list-type": "2", "prefix": prefix}
        keys: list[str] = []
        while True:
            page = ElementTree.fromstring(self.request("GET", bucket, query=query))
            keys += [(key.text or "").removeprefix(prefix) for key in page.findall("{*}Contents/{*}Key")]
            token = page.findtext("{*}NextContinuationToken")
            if not token:
                return [key for key in keys if key and not key.endswith("/")]
            query["continuation-token"] = token

    def unfinished_uploads(self, bucket: str) -> list[str]:
        page = ElementTree.fromstring(self.request("GET", bucket, query={"uploads": ""}))
        return [key.text or "" for key in page.findall("{*}Upload/{*}Key")]
