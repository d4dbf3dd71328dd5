"""Writing datasets to s3://, where a manifest commits a folder."""

import json

from fault_proxy import Kind
from s3_server import await_condition
from store_case import StoreCase, main

FILES = 12
ROWS = [{"n": n, "k": n % 3} for n in range(FILES * 5)]


class Writing(StoreCase):
    def setUp(self) -> None:
        super().setUp()
        for file in range(FILES):
            rows = ROWS[file * 5 : file * 5 + 5]
            self.put(f"in/{file:02}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    def convert(self, target: str, *options: str) -> list[str]:
        return ["data", "convert", f"{self.uri}/in", f"{self.uri}/{target}", *options]

    def rows_in(self, target: str, *options: str) -> list[object]:
        shown = self.troupe("data", "show", "--json", f"{self.uri}/{target}", *options)
        return [json.loads(line) for line in shown.splitlines()]

    def test_files_and_folders_are_whole_despite_faults(self) -> None:
        faults = [
            self.proxy.inject(Kind.THROTTLE, "^PUT ", times=3, every=4),
            self.proxy.inject(Kind.RESET, "^PUT ", times=2, every=3),
            self.proxy.inject(Kind.LOSE_REPLY, "^PUT .*_MANIFEST", times=1),
        ]
        for target in ["parts", "one.parquet", "one.csv.gz"]:
            self.troupe(*self.convert(target))
            self.assertEqual(self.rows_in(target), ROWS)
            self.assertIn("already exists", self.refusal(*self.convert(target)))
        self.assertTrue(all(fault.fired for fault in faults))
        manifest = json.loads(self.get("parts/_MANIFEST"))
        self.assertEqual((manifest["version"], manifest["rows"], len(manifest["files"])), (1, 60, FILES))
        # What a task that was given up for dead writes late.
        self.put("parts/part-00000000-000000-0123456789abcdef.parquet", "PAR1")
        self.assertEqual(self.rows_in("parts"), ROWS)

    def test_partitions(self) -> None:
        self.troupe(*self.convert("by-k", "--partition-by", "k"))
        self.proxy.clear()
        self.assertEqual(self.rows_in("by-k", "--filter", "k = 1"), ROWS[1::3])
        self.assertTrue(self.proxy.seen("^GET .*k(=|%3D)1/part"))
        # The first file's footer gives the columns of all that the manifest lists.
        self.assertEqual(self.proxy.seen("^GET .*k(=|%3D)2/part"), [])

    def kill_at(self, request: str, *command: str) -> None:
        stall = self.proxy.inject(Kind.STALL, request)
        process = self.spawn("killed", *command)
        await_condition("the request", lambda: stall.fired > 0 and self.proxy.seen("^PUT .*_UNFINISHED")[1:])
        await_condition("some progress", lambda: json.loads(self.get("out/_UNFINISHED"))["rows"] > 0)
        process.kill()
        process.wait()
        self.proxy.clear()

    def test_a_write_killed_midway_is_hidden_and_goes_on(self) -> None:
        self.kill_at("^PUT .*part-00000007", *self.convert("out"))
        self.assertIn("--resume", self.refusal("data", "count", f"{self.uri}/out"))
        self.troupe(*self.convert("out", "--resume"))
        self.assertEqual(self.proxy.seen("^PUT .*part-00000000"), [])
        self.assertEqual(self.rows_in("out"), ROWS)

    def test_a_write_killed_at_its_manifest_notices_another_input(self) -> None:
        self.kill_at("^PUT .*_MANIFEST", *self.convert("out"))
        self.put("in/00.jsonl", '{"n": -1, "k": 0}\n')
        self.assertIn("the input has changed", self.refusal(*self.convert("out", "--resume")))
        self.troupe(*self.convert("out"))
        self.assertEqual(self.rows_in("out"), [{"n": -1, "k": 0}, *ROWS[5:]])
        self.assertEqual(len([key for key in self.keys("out") if "part-" in key]), FILES)

    def test_a_failed_write_leaves_nothing(self) -> None:
        self.put("in/99.jsonl", "{broken\n")
        for target in ["out", "out.jsonl"]:
            self.assertIn("99.jsonl, line 1", self.refusal(*self.convert(target)))
        self.assertEqual([key for key in self.keys("") if "out" in key and not key.endswith("/")], [])
        self.assertEqual(self.server.unfinished_uploads(self.bucket), [])


if __name__ == "__main__":
    main()
