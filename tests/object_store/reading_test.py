"""Reading datasets from s3://: listings, faults, and what each failure is called."""

import gzip
import json
import random
import socket
import ssl
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from fault_proxy import FaultProxy, Kind
from s3_server import REGION
from store_case import StoreCase, main


def lines(numbers: Iterable[int]) -> str:
    return "".join(json.dumps({"n": n}) + "\n" for n in numbers)


class Reading(StoreCase):
    def numbers(self, *arguments: str, **variables: str) -> list[int]:
        shown = self.troupe("data", "show", "--json", *arguments, **variables)
        return [json.loads(line)["n"] for line in shown.splitlines()]

    def test_folders_and_globs(self) -> None:
        names = ["a 1+%é.jsonl", "b.jsonl", "deep/er/c.jsonl", "deep/er/d.ndjson"]
        for number, name in enumerate(names):
            self.put(f"rows/{name}", lines([number]))
        for other in ["rows/.hidden.jsonl", "rows/_SUCCESS", "rows-old/e.jsonl"]:
            self.put(other, lines([99]))
        self.put("rows/empty/", "")
        for entry, expected in {
            "rows": [0, 1, 2, 3],
            "rows/": [0, 1, 2, 3],
            "rows/b.jsonl": [1],
            "rows/*.jsonl": [0, 1],
            "rows/**/*.jsonl": [0, 1, 2],
            "r?ws/deep": [2, 3],
        }.items():
            with self.subTest(entry):
                self.assertEqual(self.numbers(f"{self.uri}/{entry}"), expected)

    def test_a_long_listing_is_paged_and_asks_about_no_key(self) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: self.put(f"rows/{n:04}.jsonl", lines([n])), range(1010)))
        throttled = self.proxy.inject(Kind.THROTTLE, "continuation-token", times=1)
        self.assertEqual(self.numbers(f"{self.uri}/rows/*0[09].jsonl")[-3:], [909, 1000, 1009])
        self.assertEqual(throttled.fired, 1)
        self.assertEqual(self.proxy.seen(r"/rows/\d\d[1-9]\d\.jsonl"), [])
        self.assertLess(len(self.proxy.requests), 22 * 10)

    def test_every_format_is_read_in_few_requests(self) -> None:
        numbers = random.Random(1).sample(range(10**12), 200_000)
        (self.folder / "rows.jsonl").write_text(lines(numbers))
        for name in ["rows.csv", "rows.parquet"]:
            self.troupe("data", "convert", "rows.jsonl", name)
        (self.folder / "rows.jsonl.gz").write_bytes(gzip.compress(lines(numbers).encode(), 1))
        for file in sorted(self.folder.iterdir()):
            with self.subTest(file.name):
                self.put(file.name, file.read_bytes())
                self.proxy.clear()
                self.assertTrue(self.numbers(f"{self.uri}/{file.name}") == numbers)
                self.assertLess(len(self.proxy.requests), 30)

    def test_each_fault_is_outlasted(self) -> None:
        self.put("rows/a.jsonl", lines(range(30_000)))
        for kind, pattern in [
            (Kind.THROTTLE, "^HEAD"),
            (Kind.THROTTLE, "^GET"),
            (Kind.RESET, ""),
            (Kind.CUT, "^GET .*a.jsonl"),
            (Kind.CUT, "list-type"),
        ]:
            with self.subTest(kind=kind, pattern=pattern):
                self.proxy.clear()
                fault = self.proxy.inject(kind, pattern, every=2)
                self.assertTrue(self.numbers(f"{self.uri}/rows") == list(range(30_000)))
                self.assertGreater(fault.fired, 0)

    def test_a_stall_is_outlasted(self) -> None:
        self.put("a.jsonl", lines([7]))
        stall = self.proxy.inject(Kind.STALL, "^GET .*a.jsonl", times=1)
        self.assertEqual(self.numbers(f"{self.uri}/a.jsonl", TROUPE_S3_TIMEOUT="1"), [7])
        self.assertEqual(stall.fired, 1)

    def test_a_lasting_fault_ends_after_the_last_attempt(self) -> None:
        self.put("a.jsonl", lines(range(1000)))
        for kind, pattern, attempts, cause in [
            (Kind.THROTTLE, "", 3, "is still throttling or unavailable after 3 attempts"),
            (Kind.THROTTLE, "^GET .*a.jsonl", 3, "is still throttling or unavailable after 3 attempts"),
            (Kind.CUT, "^GET .*a.jsonl", 3, "breaks the connection, after 3 attempts"),
            (Kind.STALL, "", 1, "did not answer for 1 s, after 1 attempt"),
        ]:
            with self.subTest(kind=kind, pattern=pattern):
                self.proxy.clear()
                fault = self.proxy.inject(kind, pattern)
                message = self.refusal(
                    *["data", "count", f"{self.uri}/a.jsonl", "--skip-bad-rows"],
                    AWS_MAX_ATTEMPTS=str(attempts),
                    TROUPE_S3_TIMEOUT="1" if kind is Kind.STALL else "60",
                )
                self.assertIn(cause, message)
                self.assertIn(f"{self.uri}/a.jsonl", message)
                self.assertEqual(fault.fired, attempts)

    def test_what_is_wrong_is_named(self) -> None:
        self.put("a.jsonl", lines([1]))
        file = f"{self.uri}/a.jsonl"
        unheard = self.enterContext(socket.socket())
        unheard.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        for uri, variables, cause in [
            ("s3://absent/a.jsonl", {}, f"the bucket absent does not exist at {self.proxy.url}"),
            ("s3://absent", {}, "the bucket absent does not exist"),
            (f"{self.uri}/b.jsonl", {}, f"{self.uri}/b.jsonl does not exist"),
            (f"{self.uri}/*.csv", {}, f"no file matches {self.uri}/*.csv"),
            ("s3://", {}, "names no bucket"),
            (f"{self.uri}//a.jsonl", {}, "has a part that is empty"),
            (file, {"AWS_ACCESS_KEY_ID": "stranger"}, "the access key is not known"),
            (file, {"AWS_SECRET_ACCESS_KEY": "not-the-secret"}, "the secret key is wrong"),
            (file, {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no credentials were found"),
            (file, {"AWS_REGION": "us-west-2"}, f"the region is wrong; expecting '{REGION}'"),
            (file, {"AWS_ENDPOINT_URL_S3": dead, "AWS_MAX_ATTEMPTS": "2"}, f"{dead} cannot be reached"),
            (file, {"AWS_ENDPOINT_URL": dead.removeprefix("http://")}, "it must be a URL"),
            (file, {"AWS_MAX_ATTEMPTS": "0"}, "AWS_MAX_ATTEMPTS is 0"),
        ]:
            with self.subTest(cause):
                message = self.refusal("data", "count", uri, **variables)
                self.assertIn(cause, message)
                self.assertNotIn(self.server.secret_key, message)

    def test_https_checks_the_certificate(self) -> None:
        self.put("a.jsonl", lines([7]))
        authority, key = self.folder / "authority.pem", self.root / "key.pem"
        make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=store -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([*make.split(), "-out", authority, "-keyout", key], check=True, capture_output=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(authority, key)
        secure = FaultProxy(self.server.port, tls)
        self.addCleanup(secure.stop)
        self.environment |= {"AWS_ENDPOINT_URL": secure.url, "AWS_MAX_ATTEMPTS": "1"}
        count = ["data", "count", f"{self.uri}/a.jsonl"]
        self.assertIn("certificate", self.refusal(*count))
        self.assertEqual(self.troupe(*count, AWS_CA_BUNDLE=str(authority)), "1\n")

    def test_a_node_says_why_it_cannot_see_the_store(self) -> None:
        self.put("rows/a.jsonl", lines([7]))
        self.start_two_nodes()
        self.assertEqual(self.troupe("data", "count", f"{self.uri}/rows"), "1\n")
        denied = self.proxy.inject(Kind.DENY, "^HEAD .*a.jsonl")
        message = self.refusal("data", "count", f"{self.uri}/rows")
        self.assertRegex(message, rf"node .* cannot see {self.uri}/rows/a.jsonl: access is denied")
        self.assertGreater(denied.fired, 0)


if __name__ == "__main__":
    main()
